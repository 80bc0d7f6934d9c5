//! Reads what a renderer printed: a file, a folder of them, or standard input.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use walkdir::{DirEntry, WalkDir};

use guard_model::manifest::{Allowance, Object, SharedReader};
use guard_model::tree::Tree;

pub fn tree(path: &Path, reader: &SharedReader) -> anyhow::Result<Tree> {
    let (mut allowance, mut files) = (Allowance::for_a_repository(), Vec::new());
    let paths = files_in(path)?;
    let size: u64 = paths.iter().filter_map(|it| it.metadata().ok()).map(|it| it.len()).sum();
    allowance.require_room_for(size.try_into().unwrap_or(usize::MAX)).with_context(|| cannot_read(path))?;
    for file in paths {
        files.push((
            name_of(&file),
            objects(&file, reader, &mut allowance).with_context(|| cannot_read(&file))?,
        ));
    }
    let tree = Tree::new(files)?;
    ensure!(!tree.is_empty(), "{} has no objects. Did the renderer fail?", name_of(path));
    Ok(tree)
}

/// What a folder holds at its top: its manifests and its folders.
pub fn entries(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    ensure!(folder.is_dir(), "{} is not a folder", name_of(folder));
    let all = walk(folder, 1)?
        .into_iter()
        .filter(|it| it.depth() == 1 && (it.file_type().is_dir() || is_a_manifest(it)));
    Ok(all.map(DirEntry::into_path).collect())
}

fn files_in(path: &Path) -> anyhow::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    Ok(walk(path, usize::MAX)?.into_iter().filter(is_a_manifest).map(DirEntry::into_path).collect())
}

fn walk(folder: &Path, depth: usize) -> anyhow::Result<Vec<DirEntry>> {
    let is_shown = |it: &DirEntry| it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".");
    let all = WalkDir::new(folder).follow_links(true).max_depth(depth).sort_by_file_name().into_iter();
    all.filter_entry(is_shown).collect::<Result<_, _>>().with_context(|| cannot_read(folder))
}

fn is_a_manifest(entry: &DirEntry) -> bool {
    let ending = entry.path().extension().unwrap_or_default();
    entry.file_type().is_file() && ["yaml", "yml", "json"].iter().any(|it| ending.eq_ignore_ascii_case(it))
}

fn objects(path: &Path, reader: &SharedReader, allowance: &mut Allowance) -> anyhow::Result<Vec<Object>> {
    let input: Box<dyn Read> = if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::with_capacity(path.metadata().map_or(0, |it| it.len() as usize + 1));
    input.take(allowance.bytes_left() as u64 + 1).read_to_end(&mut bytes)?;
    allowance.require_room_for(bytes.len())?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed && !text.contains('\0'), "it is not UTF-8, or UTF-16 with a byte order mark");
    Ok(reader.read(&text, allowance)?)
}

fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".to_owned() } else { path.display().to_string() }
}

fn cannot_read(path: &Path) -> String {
    format!("cannot read {}", name_of(path))
}
