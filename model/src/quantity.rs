//! Kubernetes' quantities, as bytes. k8s-openapi leaves them as text, and the crates for sizes read `m` as mega.

const UNITS: [(&str, f64); 14] = [
    ("m", 1e-3),
    ("", 1.0),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
    ("P", 1e15),
    ("E", 1e18),
    ("Ki", (1_u64 << 10) as f64),
    ("Mi", (1_u64 << 20) as f64),
    ("Gi", (1_u64 << 30) as f64),
    ("Ti", (1_u64 << 40) as f64),
    ("Pi", (1_u64 << 50) as f64),
    ("Ei", (1_u64 << 60) as f64),
];

pub fn bytes(text: &str) -> Result<u64, &'static str> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = UNITS.iter().find(|(unit, _)| *unit == &text[number.len()..]);
    let bytes = number.parse::<f64>().ok().zip(unit).map(|(number, (_, factor))| (number * factor).ceil());
    bytes.filter(|it| *it >= 0.0).map(|it| it as u64).ok_or("write a quantity, such as 500Gi or 2T")
}

#[test]
fn it_reads_what_the_api_server_writes() {
    let good = ["1Gi", "1536Mi", "1610612736", "1610612736000m", "2e9", "2G"].map(|it| bytes(it).unwrap());
    assert_eq!(good, [1 << 30, 3 << 29, 3 << 29, 3 << 29, 2_000_000_000, 2_000_000_000]);
    assert!(["", "Gi", "1GB", "-1", "1 Gi", "inf"].iter().all(|it| bytes(it).is_err()));
}
