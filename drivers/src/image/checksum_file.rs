//! Finds an image's digest in a published file of checksums.
//!
//! Publishers rename files, and list hashes that look like others. So a name only says which digest to try first, and
//! an image passes if any digest in the file is its own.

use ironlease_types::Digest;

/// The digests that an image may have.
pub struct Candidates {
    /// The one that is given for it by name.
    pub named: Option<Digest>,
    pub all: Vec<Digest>,
}

impl Candidates {
    pub fn only(digest: Digest) -> Self {
        Self { named: Some(digest.clone()), all: vec![digest] }
    }

    pub fn in_file(file: &[u8], image_path: &str) -> Self {
        let (text, ..) = encoding_rs::UTF_8.decode(file);
        let all = text.split(|c: char| !c.is_ascii_alphanumeric()).filter_map(Digest::bare).collect();
        Self { named: find(&text, image_path), all }
    }
}

/// Prefers the entry whose whole path fits `image_path` to one that only has its file name, and then
/// the strongest algorithm. A digest without a name counts only in a file that names nothing. Lines in no known form
/// are skipped, which takes care of comments and of a PGP wrapper.
fn find(text: &str, image_path: &str) -> Option<Digest> {
    let entries = || text.lines().filter_map(parse_line);
    let names_files = entries().any(|(_, name)| name.is_some());
    let fit = |name: Option<&str>| match name {
        None => (!names_files).then_some(0),
        Some(name) if image_path.strip_suffix(name).is_some_and(|rest| rest.ends_with('/')) => {
            Some(name.len())
        }
        Some(name) => (name.rsplit('/').next() == image_path.rsplit('/').next()).then_some(0),
    };
    let fitting = entries().filter_map(|(digest, name)| Some((fit(name)?, digest)));
    fitting.max_by_key(|(fit, digest)| (*fit, digest.algorithm)).map(|(_, digest)| digest)
}

fn parse_line(line: &str) -> Option<(Digest, Option<&str>)> {
    let line = line.trim();
    let (digest, name) = parse_bsd(line).or_else(|| {
        let (digest, name) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        Some((Digest::parse(digest)?, name))
    })?;
    let name = name.trim_start().trim_start_matches('*').trim_start_matches("./");
    // `-` is what sha256sum calls its standard input.
    Some((digest, Some(name).filter(|name| !matches!(*name, "" | "-"))))
}

/// `SHA256 (name) = hex`
fn parse_bsd(line: &str) -> Option<(Digest, &str)> {
    let (label, rest) = line.split_once('(')?;
    let (name, hex) = rest.rsplit_once('=')?;
    Some((Digest::labelled(label, hex)?, name.trim_end().strip_suffix(')')?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn published_forms_give_the_images_digest() {
        let (ours, other, weak) = ("a".repeat(64), "b".repeat(64), "c".repeat(32));
        let signed = format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n# my os.iso: 9 bytes\n\
             SHA256 (my os.iso) = {ours}\n-----BEGIN PGP SIGNATURE-----\n\niQIzBAEB\n=Qx1b\n"
        );
        for (file, is_listed) in [
            (format!("{ours}  my os.iso\n{other}  not-my os.iso\n"), true),
            (format!("\u{feff}{} *my os.iso\r\n\r\n", ours.to_uppercase()), true),
            (format!("{ours}  ./my os.iso"), true),
            (format!("{ours}  /build/out/my os.iso"), true),
            (format!("{ours}  x86/my os.iso\n{other}  arm/my os.iso"), true),
            (format!("SHA2-256(my os.iso)= {ours}\nMD5 (my os.iso) = {weak}"), true),
            (format!("{ours}\n"), true),
            (format!("{ours}  -\n"), true),
            (signed, true),
            (format!("{other}  os.iso"), false),
            (format!("SHA3-256 (my os.iso) = {other}"), false),
            ("<html>".into(), false),
        ] {
            let found = Candidates::in_file(file.as_bytes(), "/x86/my os.iso").named.map(|digest| digest.hex);
            assert_eq!(found, is_listed.then(|| ours.clone()), "{file}");
        }
    }
}
