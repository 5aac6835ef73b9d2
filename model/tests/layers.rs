//! Dependencies point one way, within the model and between the crates.

#![cfg(test)]

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use regex::Regex;

const LAYERS: [&str; 4] = ["records", "cache", "transaction", "decisions"];

/// Each crate's folder, and those of ours that it may use outside its tests.
const CRATES: [(&str, &[&str]); 11] = [
    ("types", &[]),
    ("model/hot", &["types"]),
    ("model", &["types", "hot"]),
    ("cluster", &["types", "hot", "model"]),
    ("agent/disk-image", &["types"]),
    ("agent", &["types", "disk-image"]),
    ("drivers", &["types", "disk-image"]),
    ("actors", &["types", "model", "cluster", "drivers"]),
    ("api", &["types", "hot", "model", "cluster", "drivers"]),
    ("openstack", &["types", "model", "cluster", "drivers", "actors", "api"]),
    ("sim", &["types", "agent", "drivers"]),
];

fn in_workspace(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Each file's text, without its comments and its tests.
fn sources(folder: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| {
        if path.is_dir() {
            return sources(&path);
        }
        let text = std::fs::read_to_string(&path).unwrap();
        let code = text.lines().take_while(|line| *line != "#[cfg(test)]");
        vec![(path, code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"))]
    };
    std::fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

fn matches(pattern: &Regex, text: &str) -> BTreeSet<String> {
    pattern.captures_iter(text).map(|found| found[1].to_owned()).collect()
}

#[test]
fn a_layer_of_the_model_uses_none_above_it() {
    let layers = LAYERS.map(|layer| sources(&in_workspace("model/src").join(layer)));
    let defined = |layers: &[Vec<(PathBuf, String)>], pattern: &Regex| -> BTreeSet<_> {
        layers.iter().flatten().flat_map(|(_, text)| matches(pattern, text)).collect()
    };
    let [public, any, path_to, call] =
        [r"pub\S* fn (\w+_\w+)", r"fn (\w+)", r"\b(?:crate|super::super)::(\w+|\{)", r"[.:](\w+)\("]
            .map(|it| Regex::new(it).unwrap());
    let mut wrong = Vec::new();
    for (level, files) in layers.iter().enumerate() {
        // A method needs no import, so it is known by its name. One word alone could be any library's.
        let (below, above) = layers.split_at(level + 1);
        let mut methods_above = &defined(above, &public) - &defined(below, &any);
        methods_above.remove("is_empty");
        for (path, text) in files {
            let mut used = matches(&path_to, text);
            used.retain(|module| !LAYERS[..=level].contains(&module.as_str()) && level + 1 < LAYERS.len());
            used.extend(&matches(&call, text) & &methods_above);
            wrong.extend(used.into_iter().map(|name| format!("{} uses {name}", path.display())));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_crate_depends_only_on_those_below_it() {
    let ours = Regex::new(r"(?m)^ironlease-([\w-]+)").unwrap();
    for (folder, allowed) in CRATES {
        let manifest = std::fs::read_to_string(in_workspace(folder).join("Cargo.toml")).unwrap();
        let used = matches(&ours, manifest.split("[dev-dependencies]").next().unwrap());
        let wrong: Vec<_> = used.iter().filter(|name| !allowed.contains(&name.as_str())).collect();
        assert!(wrong.is_empty(), "{folder} depends on {wrong:?}");
    }
}

/// Cargo passes over a patch in silence if the lock names the registry's crate, and a build then needs protoc.
#[test]
fn etcds_clients_are_generated_by_our_own_crate() {
    let lock = std::fs::read_to_string(in_workspace("Cargo.lock")).unwrap();
    let generators: Vec<_> =
        lock.split("[[package]]").filter(|it| it.contains("name = \"tonic-prost-build\"")).collect();
    assert!(matches!(generators[..], [only] if !only.contains("source =")), "{generators:?}");
}
