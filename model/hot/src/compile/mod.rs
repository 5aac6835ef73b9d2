//! From a source to a blueprint.
//!
//! Each use of a template gets a [`scope::Scope`]. Its resources are expanded in the order of their
//! dependencies, so that a reference to a group or nested template can be rewritten at once into an
//! expression over its members, and so that long chains of references need no recursion.

mod conditions;
mod discretion;
mod effects;
mod group;
mod handle;
mod nested;
mod order;
mod pacing;
mod resource;
mod scope;
mod translate;

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::environment::Environment;
use crate::error::{Result, TemplateError, Under};
use crate::expr::Node;
use crate::limits::Budget;
use crate::template::Template;
use crate::{Blueprint, Context, Definition, Lookup, LookupKind, Removals, Source};
use discretion::Discretion;
use resource::Placement;
use scope::Scope;

pub fn compile(source: &Source, context: &Context) -> Result<Blueprint> {
    run(source, context, Purpose::Create)
}

/// Checks a template whose parameters need not have values. What depends on those goes unchecked and is left
/// out, so nothing can be built from the result.
pub fn inspect(source: &Source, context: &Context) -> Result<Blueprint> {
    let blueprint = run(source, context, Purpose::Inspect)?;
    blueprint.without_effect.clone().map_or(Ok(blueprint), Err)
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Create,
    Inspect,
}

/// What all templates of one compilation share.
struct Compiler<'a> {
    source: &'a Source,
    context: &'a Context,
    purpose: Purpose,
    environment: Environment,
    budget: Budget,
    discretion: Discretion,
    /// Nested templates, read once however often they are used.
    templates: BTreeMap<String, Rc<Template>>,
    /// The files of the nested templates being expanded, outermost first.
    enclosing: Vec<String>,
    /// Counted on the way in, since a container is stored only after its members.
    resource_count: usize,
    resources: BTreeMap<String, Definition>,
    removals: BTreeMap<String, Removals>,
    lookups: BTreeMap<(LookupKind, String), Lookup>,
    has_security_groups: bool,
    without_effect: Option<TemplateError>,
}

fn run(source: &Source, context: &Context, purpose: Purpose) -> Result<Blueprint> {
    source.check_size()?;
    let budget = Budget::new();
    let template = Template::read(&source.template, None, &budget)?;
    let compiler = Compiler {
        source,
        context,
        purpose,
        environment: Environment::of(source)?,
        budget,
        discretion: Discretion::default(),
        templates: BTreeMap::new(),
        enclosing: Vec::new(),
        resource_count: 0,
        resources: BTreeMap::new(),
        removals: BTreeMap::new(),
        lookups: BTreeMap::new(),
        has_security_groups: false,
        without_effect: None,
    };
    compiler.blueprint(&template).map_err(|error| template.origin.locate(error))
}

impl Compiler<'_> {
    fn blueprint(mut self, template: &Template) -> Result<Blueprint> {
        self.discretion.learn_template(template);
        let given = self.environment.parameters.iter().filter(|(_, value)| !value.is_null());
        let given = given.map(|(name, value)| (name.clone(), Node::Value(value.clone()))).collect();
        let values = self.bind(template, given, "").under("parameters")?;

        let (mut parameters, mut immutable) = (BTreeMap::new(), BTreeMap::new());
        for (name, value) in values.iter().filter_map(|(name, node)| Some((name, node.known()?))) {
            let parameter = template.parameters.get(name);
            let shown =
                parameter.map_or_else(|| crate::python::text(value), |parameter| parameter.show(value));
            parameters.insert(name.clone(), shown);
            if parameter.is_some_and(|parameter| parameter.immutable) {
                let digest = Sha256::digest(format!("{}{value}", self.context.stack_id));
                immutable.insert(name.clone(), hex::encode(digest));
            }
        }
        let parameter_schema = self.parameter_schema(template, &values);

        let (_, outputs) = Scope::new(&mut self, template, values, &Placement::default(), None).expand()?;
        self.depend_on_subnets()?;
        let warning = "Security groups are accepted but not enforced: no traffic is filtered.";
        Ok(Blueprint {
            description: template.body["description"].as_str().unwrap_or("No description").to_owned(),
            template: template.body.clone(),
            parameters,
            parameter_schema,
            immutable,
            resources: self.resources,
            removals: self.removals,
            outputs,
            lookups: self.lookups.into_values().collect(),
            warnings: self.has_security_groups.then(|| warning.to_owned()).into_iter().collect(),
            without_effect: self.without_effect,
        })
    }

    fn parameter_schema(&self, template: &Template, values: &BTreeMap<String, Node>) -> Value {
        let entries = template.parameters.iter().map(|(name, parameter)| {
            let given = values
                .get(name)
                .and_then(Node::known)
                .filter(|_| self.environment.parameters.contains_key(name));
            (name.clone(), parameter.describe(name, self.environment.parameter_defaults.get(name), given))
        });
        entries.collect()
    }
}

/// The value of something that shapes the stack, or `None` if it awaits a parameter under inspection.
fn settled<'a>(node: &'a Node, what: &str) -> Result<Option<&'a Value>> {
    match node.known() {
        None if !node.is_unset() => crate::error::refuse!(
            "{what} depends on a resource, but must be known before anything is created; use a parameter"
        ),
        known => Ok(known),
    }
}
