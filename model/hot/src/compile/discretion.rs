//! Which computed names a message may quote.
//!
//! Following a secret through every function would be easy to get wrong. Instead, once any parameter
//! is hidden, a name is quoted only if a template spells it out and no hidden value has it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::error::MASK;
use crate::expr::Node;
use crate::python;
use crate::template::Template;

#[derive(Default)]
pub struct Discretion {
    written: BTreeSet<String>,
    hidden: BTreeSet<String>,
}

impl Discretion {
    pub fn learn_template(&mut self, template: &Template) {
        collect(&template.body["resources"], &mut self.written);
        collect(&template.body["outputs"], &mut self.written);
        collect(&template.body["conditions"], &mut self.written);
    }

    pub fn learn_secret(&mut self, secret: &Node) {
        secret.visit(&mut |node| node.known().into_iter().for_each(|value| collect(value, &mut self.hidden)));
    }

    pub fn may_quote(&self, name: &str) -> bool {
        self.hidden.is_empty() || (self.written.contains(name) && !self.hidden.contains(name))
    }

    pub fn quote<'a>(&self, name: &'a str) -> &'a str {
        if self.may_quote(name) { name } else { MASK }
    }
}

fn collect(value: &Value, texts: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect(item, texts)),
        Value::Object(map) => {
            texts.extend(map.keys().cloned());
            map.values().for_each(|item| collect(item, texts));
        }
        scalar => drop(texts.insert(python::text(scalar))),
    }
}
