//! Functions on strings.

use std::cmp::Reverse;

use serde_json::Value;
use sha2::Digest;

use super::{Function, list, map, string};
use crate::error::{Result, refuse};
use crate::limits::{Budget, NODE_WEIGHT};
use crate::python;

enum Piece<'a> {
    Template(&'a str),
    /// Never searched for further placeholders.
    Filled(&'a str),
}

/// Longer placeholders go first, so that `$ab` is not taken for `$a`.
pub fn replace(template: &Value, params: &Value, function: Function, budget: &Budget) -> Result<Value> {
    let template = string(template)?;
    let is_strict = matches!(function, Function::StrReplaceStrict | Function::StrReplaceVstrict);
    if function == Function::StrReplaceVstrict && map(params)?.any(|(_, value)| python::is_empty(value)) {
        return refuse!("one of the params is empty; give each a value");
    }
    let mut params: Vec<_> = map(params)?.map(|(key, value)| (key.as_str(), python::text(value))).collect();
    params.sort_by_key(|(key, _)| (Reverse(key.chars().count()), *key));
    let mut pieces = vec![Piece::Template(template)];
    for (placeholder, value) in &params {
        if placeholder.is_empty() {
            return refuse!("a placeholder is empty; name it");
        }
        budget.spend(template.len() / 4 + pieces.len() * (NODE_WEIGHT + placeholder.len()))?;
        let before = pieces.len();
        for piece in std::mem::take(&mut pieces) {
            let Piece::Template(mut rest) = piece else {
                pieces.push(piece);
                continue;
            };
            while let Some((head, tail)) = rest.split_once(placeholder) {
                budget.spend(2 * NODE_WEIGHT)?;
                pieces.extend([Piece::Template(head), Piece::Filled(value)]);
                rest = tail;
            }
            pieces.push(Piece::Template(rest));
        }
        if is_strict && pieces.len() == before {
            return refuse!(
                "one of the params does not occur in the template; remove it or check its spelling"
            );
        }
    }
    let texts = || pieces.iter().map(|(Piece::Template(text) | Piece::Filled(text))| *text);
    budget.hold(texts().map(str::len).sum())?;
    Ok(texts().collect::<String>().into())
}

pub fn join(delimiter: &Value, lists: &[Value], budget: &Budget) -> Result<Value> {
    let delimiter = string(delimiter)?;
    let mut texts = Vec::new();
    for items in lists {
        texts.extend(list(items)?.iter().map(python::text));
    }
    budget.hold(texts.iter().map(|text| text.len() + delimiter.len()).sum())?;
    Ok(texts.join(delimiter).into())
}

pub fn split(delimiter: &Value, text: &Value, index: Option<&Value>, budget: &Budget) -> Result<Value> {
    if text.is_null() {
        return Ok(Value::Null);
    }
    let (delimiter, text) = (string(delimiter)?, string(text)?);
    if delimiter.is_empty() {
        return refuse!("the delimiter is empty; give one");
    }
    let count = text.split(delimiter).count();
    budget.hold(text.len() + count * NODE_WEIGHT)?;
    match index.map(|index| python::index(index, count)) {
        None => Ok(text.split(delimiter).collect()),
        Some(Some(index)) => Ok(text.split(delimiter).nth(index).into()),
        Some(None) => refuse!("the text has no part at that index; indexes start at 0"),
    }
}

pub fn digest(algorithm: &Value, text: &Value) -> Result<Value> {
    let text = string(text)?;
    // Heat hashes Latin-1, and fails on text beyond it.
    let latin1: Option<Vec<u8>> = text.chars().map(|c| u8::try_from(c).ok()).collect();
    let bytes = latin1.as_deref().unwrap_or(text.as_bytes());
    Ok(Value::String(match string(algorithm)?.to_lowercase().as_str() {
        "md5" => hex::encode(md5::Md5::digest(bytes)),
        "sha1" => hex::encode(sha1::Sha1::digest(bytes)),
        "sha224" => hex::encode(sha2::Sha224::digest(bytes)),
        "sha256" => hex::encode(sha2::Sha256::digest(bytes)),
        "sha384" => hex::encode(sha2::Sha384::digest(bytes)),
        "sha512" => hex::encode(sha2::Sha512::digest(bytes)),
        _ => {
            return refuse!(
                "the algorithm is not supported; use md5, sha1, sha224, sha256, sha384 or sha512"
            );
        }
    }))
}
