//! The body that creates, updates, previews or validates a stack.

use std::collections::BTreeMap;

use ironlease_hot::{Context, Source, inspect};
use ironlease_model::{Stack, StackOptions, Template};
use ironlease_types::names::{MAX_NAME_CHARS, check_length, quoted};
use ironlease_types::{Id, Refusal};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::call::{Call, json_flag};

#[derive(Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Body {
    stack_name: Option<String>,
    template: Option<Value>,
    files: Option<BTreeMap<String, String>>,
    environment: Option<Value>,
    environment_files: Option<Vec<String>>,
    parameters: Option<BTreeMap<String, Value>>,
    clear_parameters: Option<Vec<String>>,
    #[schemars(with = "Option<bool>")]
    disable_rollback: Option<Value>,
    #[schemars(with = "Option<u32>")]
    timeout_mins: Option<Value>,
    tags: Option<Value>,
    #[serde(flatten)]
    #[schemars(skip)]
    others: Map<String, Value>,
}

fn as_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

impl Body {
    pub fn of(call: &Call) -> Result<Self, Refusal> {
        let body: Self = call.json()?;
        // Every update looks at what really exists, which is all that `converge` asks for.
        let is_asked = |(name, value): &(&String, &Value)| {
            !value.is_null() && **value != false && !["converge", "stack_id"].contains(&name.as_str())
        };
        match body.others.iter().find(is_asked) {
            Some((name, _)) if name == "template_url" => {
                Err(Refusal::invalid("template_url is not fetched. Send the template itself."))
            }
            Some((name, _)) => {
                Err(Refusal::invalid(format!("'{}' is not supported. Leave it out.", quoted(name))))
            }
            None => Ok(body),
        }
    }

    /// What the body leaves out stays as in `former`.
    pub fn options(&self, former: &StackOptions) -> Result<StackOptions, Refusal> {
        let mut options = former.clone();
        if let Some(flag) = &self.disable_rollback {
            options.rolls_back = !json_flag("disable_rollback", flag)?;
        }
        if let Some(mins) = &self.timeout_mins {
            let mins = as_text(mins)
                .parse()
                .map_err(|_| Refusal::invalid("timeout_mins must be a whole number."))?;
            options.timeout_mins = Some(mins).filter(|mins| *mins > 0);
        }
        match &self.tags {
            None => {}
            Some(Value::Array(tags)) => options.tags = tags.iter().map(as_text).collect(),
            Some(tags) => {
                options.tags =
                    as_text(tags).split(',').filter(|tag| !tag.is_empty()).map(String::from).collect()
            }
        }
        Ok(options)
    }

    /// The template of a stack that does not exist yet.
    pub fn new_template(&self, call: &Call) -> Result<Template, Refusal> {
        check_length("The project", Some(call.project()), MAX_NAME_CHARS)?;
        if call.project().contains('/') {
            return Err(Refusal::invalid("A project's name cannot contain a slash."));
        }
        let id: Id<Stack> = call.api.cluster.environment().new_id();
        let context = Context {
            stack_name: self.stack_name.clone().unwrap_or_default(),
            stack_id: id.to_string(),
            project_id: call.project().to_owned(),
            unenforced_security_groups: call.api.unenforced_security_groups,
        };
        Ok(Template { source: self.source(Source::default())?, context })
    }

    /// A PATCH keeps what the body leaves out, and a PUT does not.
    pub fn updated_template(&self, call: &Call, former: &Template, keeps: bool) -> Result<Template, Refusal> {
        let context = Context {
            unenforced_security_groups: call.api.unenforced_security_groups,
            ..former.context.clone()
        };
        let mut kept = if keeps { former.source.clone() } else { Source::default() };
        let mut parameters = std::mem::take(&mut kept.parameters);
        let mut source = self.source(kept)?;
        if keeps {
            let declared = inspect(&source, &context)?.parameter_schema;
            let cleared = self.clear_parameters.as_deref().unwrap_or_default();
            parameters.retain(|name, _| declared.get(name).is_some() && !cleared.contains(name));
            parameters.append(&mut source.parameters);
            source.parameters = parameters;
        }
        Ok(Template { source, context })
    }

    fn source(&self, mut source: Source) -> Result<Source, Refusal> {
        source.template = self.template.clone().unwrap_or(source.template);
        if source.template.is_null() {
            return Err(Refusal::invalid("No template specified. Send it as `template`."));
        }
        source.files.extend(self.files.clone().unwrap_or_default());
        source.parameters = self.parameters.clone().unwrap_or_default();
        let named = self.environment_files.as_deref().unwrap_or_default();
        source.environment_files.retain(|file| !named.contains(file));
        source.environment_files.extend_from_slice(named);
        merge(&mut source.environment, self.environment.clone().unwrap_or_default(), 2);
        Ok(source)
    }
}

/// Sections and their entries merge; a parameter's own value is replaced whole.
fn merge(into: &mut Value, from: Value, levels: usize) {
    match (into, from) {
        (_, Value::Null) if levels > 0 => {}
        (Value::Object(into), Value::Object(from)) if levels > 0 => {
            from.into_iter()
                .for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value, levels - 1));
        }
        (into, from) => *into = from,
    }
}
