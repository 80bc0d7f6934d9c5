//! Which disk a volume stands for. Deleting one of two volumes with the same disk destroys the other's data.

use k8s_openapi::api::core::v1::PersistentVolume;
use serde_json::json;

use crate::release::fingerprint;

/// For each kind of source, the fields that name the disk.
const SOURCES: [(&str, &[&str]); 11] = [
    ("csi", &["driver", "volumeHandle"]),
    ("hostPath", &["path"]),
    ("local", &["path"]),
    ("nfs", &["server", "path"]),
    ("awsElasticBlockStore", &["volumeID"]),
    ("azureDisk", &["diskURI"]),
    ("azureFile", &["shareName"]),
    ("cinder", &["volumeID"]),
    ("gcePersistentDisk", &["pdName"]),
    ("portworxVolume", &["volumeID"]),
    ("vsphereVolume", &["volumePath"]),
];

#[derive(Clone, Copy, Debug)]
pub struct Disk {
    place: u64,
    /// For a path on a node: which nodes, if the volume says.
    nodes: Option<u64>,
}

impl Disk {
    pub fn of(volume: &PersistentVolume) -> Option<Self> {
        let spec = json!(volume.spec);
        let (source, fields) = SOURCES.iter().find(|(source, _)| spec[source].is_object())?;
        let texts =
            fields.iter().map(|field| spec[source][field].as_str().unwrap_or_default().trim_end_matches('/'));
        let is_on_a_node = matches!(*source, "hostPath" | "local") && spec["nodeAffinity"].is_object();
        Some(Self {
            place: fingerprint(&Vec::from_iter(texts)),
            nodes: is_on_a_node.then(|| fingerprint(&[&spec["nodeAffinity"].to_string()])),
        })
    }

    pub fn may_be(self, other: Self) -> bool {
        self.place == other.place && self.nodes.zip(other.nodes).is_none_or(|(ours, theirs)| ours == theirs)
    }
}
