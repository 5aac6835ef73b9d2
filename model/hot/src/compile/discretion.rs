//! Which computed names a message may quote, and which values are secret.
//!
//! Once any parameter is hidden, the compiler quotes a name only if a template spells it out and no
//! secret has it. A text is secret if a hidden parameter has it, or if it was made from one that is.

use std::collections::BTreeSet;

use ironlease_types::json;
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
        secret.parts().filter_map(Node::known).for_each(|value| collect(value, &mut self.hidden));
    }

    pub fn is_secret(&self, text: &str) -> bool {
        !text.is_empty() && self.hidden.contains(text)
    }

    pub fn holds_secret(&self, node: &Node) -> bool {
        !self.hidden.is_empty() && scalars(node).iter().any(|text| self.is_secret(text))
    }

    /// The texts that go into a function or a parameter, if there is a secret among them.
    pub fn ingredients(&self, node: &Node) -> Option<BTreeSet<String>> {
        self.holds_secret(node).then(|| scalars(node))
    }

    /// Whatever is new in `result` may have a secret in it.
    pub fn learn_result(&mut self, ingredients: Option<BTreeSet<String>>, result: &Node) {
        if let Some(ingredients) = ingredients {
            self.hidden.extend(scalars(result).into_iter().filter(|text| !ingredients.contains(text)));
        }
    }

    /// For a group's member, which gets `properties` with its index in them.
    pub fn learn_indexed(&mut self, properties: &Node, index_var: &str, index: &str) {
        for text in self.ingredients(properties).into_iter().flatten() {
            if self.is_secret(&text) {
                self.hidden.insert(text.replace(index_var, index));
            }
        }
    }

    pub fn may_quote(&self, name: &str) -> bool {
        self.hidden.is_empty() || (self.written.contains(name) && !self.hidden.contains(name))
    }

    pub fn quote<'a>(&self, name: &'a str) -> &'a str {
        if self.may_quote(name) { name } else { MASK }
    }
}

/// Without the keys of maps.
fn scalars(node: &Node) -> BTreeSet<String> {
    node.parts().filter_map(Node::known).flat_map(json::scalars).map(python::text).collect()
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
