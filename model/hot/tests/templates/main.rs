//! Templates through the public API, with a pretend engine.

mod functions;
mod limits;
mod parameters;
mod properties;
mod refusals;
mod structure;

use std::collections::BTreeMap;

use ironlease_hot::{Blueprint, Context, Properties, Resolver, Source, TemplateError};
use rand::SeedableRng;
use rand::rngs::StdRng;
use serde_json::{Map, Value};

fn context() -> Context {
    Context {
        stack_name: "shop".into(),
        stack_id: "s1".into(),
        project_id: "p1".into(),
        unenforced_security_groups: false,
    }
}

/// The body starts on line 2.
fn template(body: &str) -> String {
    format!("heat_template_version: wallaby\n{body}")
}

fn source(body: &str, files: &[(&str, &str)]) -> Source {
    let files = files.iter().map(|(name, body)| (name.to_string(), template(body))).collect();
    Source { template: template(body).into(), files, ..Source::default() }
}

fn compile(source: &Source) -> Result<Blueprint, TemplateError> {
    ironlease_hot::compile(source, &context())
}

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T, TemplateError>, words: &str) -> TemplateError {
    let error = result.expect_err(words);
    assert!(error.message.contains(words), "wanted `{words}` in: {error}");
    error
}

/// A resource's id is `id:PATH`, and a real one's attributes are `PATH.NAME`.
#[derive(Default)]
struct Stack(BTreeMap<String, Option<Map<String, Value>>>);

impl Resolver for Stack {
    fn id(&self, path: &str) -> Option<String> {
        self.0.get(path).map(|_| format!("id:{path}"))
    }

    fn attribute(&self, path: &str, name: &str) -> Option<Value> {
        self.0
            .get(path)?
            .as_ref()
            .map_or(Some(format!("{path}.{name}").into()), |local| local.get(name).cloned())
    }
}

/// Creates each resource after its dependencies, from its stored form, and gives the outputs.
fn outputs(source: &Source) -> Result<Value, TemplateError> {
    let blueprint = compile(source)?;
    let (mut stack, mut rng) = (Stack::default(), StdRng::seed_from_u64(1));
    while stack.0.len() < blueprint.resources.len() {
        let mut waiting = blueprint.resources.iter().filter(|(path, _)| !stack.0.contains_key(*path));
        let ready = waiting
            .find(|(_, definition)| definition.depends_on.iter().all(|path| stack.0.contains_key(path)));
        let (path, definition) = ready.expect("the dependencies can be met");
        let stored = serde_json::to_string(definition).expect("a definition serialises");
        let definition: ironlease_hot::Definition = serde_json::from_str(&stored).expect("and reads back");
        let mut attributes = None;
        if definition.external_id.is_none() {
            let properties = Properties::parse(definition.kind, &definition.properties.evaluate(&stack)?)?;
            attributes = properties.local_attributes(&mut rng)?;
        }
        stack.0.insert(path.clone(), attributes);
    }
    blueprint
        .outputs
        .iter()
        .map(|(name, output)| Ok((name.clone(), output.value.evaluate(&stack)?)))
        .collect()
}
