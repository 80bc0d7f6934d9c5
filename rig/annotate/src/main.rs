//! What `kwctl annotate` does: append one custom section that holds the metadata as JSON.

use std::error::Error;
use std::fs;

const SECTION: &str = "io.kubewarden.metadata";

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [metadata, module, output] = args.as_slice() else {
        return Err("usage: rig-annotate METADATA MODULE OUTPUT".into());
    };
    let mut metadata: serde_json::Map<String, serde_json::Value> =
        yaml_serde::from_slice(&fs::read(metadata)?)?;
    metadata.insert("protocolVersion".to_owned(), "v1".into());
    let section = [with_length(SECTION.as_bytes()), serde_json::to_vec(&metadata)?].concat();
    let custom_section_id = vec![0];
    Ok(fs::write(output, [fs::read(module)?, custom_section_id, with_length(&section)].concat())?)
}

/// Prefixes the length as LEB128.
fn with_length(bytes: &[u8]) -> Vec<u8> {
    let (mut out, mut length) = (Vec::new(), bytes.len());
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    [out.as_slice(), bytes].concat()
}
