//! What a compilation starts from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Result, refuse};
use crate::limits::{SOURCE_BYTES, check_depth};

/// A request's template with all that it refers to. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    /// An object, or a string of YAML or JSON.
    pub template: Value,
    pub files: BTreeMap<String, String>,
    /// Null, an object, or a string of YAML or JSON.
    pub environment: Value,
    /// Keys of `files`, applied in order over `environment`.
    pub environment_files: Vec<String>,
    pub parameters: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Context {
    pub stack_name: String,
    pub stack_id: String,
    pub project_id: String,
    pub unenforced_security_groups: bool,
}

impl Source {
    pub(crate) fn check_size(&self) -> Result<()> {
        let names = self.files.keys().chain(self.parameters.keys()).chain(&self.environment_files);
        let mut bytes: usize = names.chain(self.files.values()).map(String::len).sum();
        for value in [&self.template, &self.environment].into_iter().chain(self.parameters.values()) {
            check_depth(value)?;
            bytes += text_bytes(value);
        }
        if bytes > SOURCE_BYTES {
            return refuse!(
                "the template, files, environment and parameters exceed the limit of {} KiB; send less",
                SOURCE_BYTES >> 10
            );
        }
        Ok(())
    }

    /// Finds a file by its key, or else beside the file that names it.
    pub(crate) fn file(&self, name: &str, named_in: Option<&str>) -> Option<(&String, &String)> {
        self.files.get_key_value(name).or_else(|| {
            let (directory, _) = named_in?.rsplit_once('/')?;
            self.files.get_key_value(&format!("{directory}/{name}"))
        })
    }
}

pub(crate) fn text_bytes(value: &Value) -> usize {
    value.as_str().map_or_else(|| value.to_string().len(), str::len)
}

pub(crate) fn missing_file<T>(name: &str) -> Result<T> {
    refuse!("`{name}` is not among the request's `files`; nothing is fetched, so send it with the template")
}
