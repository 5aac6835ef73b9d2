//! One use of a template: its resources in order, then its outputs.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::handle::Handle;
use super::resource::{Placement, Resource};
use super::{Compiler, order, settled};
use crate::document::{entries, string};
use crate::error::{Result, Under, refuse, unknown};
use crate::expr::Node;
use crate::limits::{MAP_WEIGHT, RESOURCES, check_weight};
use crate::template::Template;
use crate::version::NEWTON;
use crate::{DeletionPolicy, Expr, Output, python};

pub struct Scope<'a, 'c> {
    pub compiler: &'a mut Compiler<'c>,
    pub template: &'a Template,
    pub parameters: BTreeMap<String, Node>,
    /// Of the resource that this template stands for.
    pub placement: &'a Placement,
    /// That resource's metadata; the main template has none.
    pub facade: Option<&'a Node>,
    /// `None` for a condition that awaits a parameter under inspection.
    pub conditions: BTreeMap<String, Option<bool>>,
    /// The named conditions being decided, outermost first.
    pub deciding: Vec<String>,
    pub in_condition: bool,
    pub depth: usize,
    /// The resources that are switched on.
    pub handles: BTreeMap<String, Handle>,
    /// The resources that translation has referred to since this was last emptied.
    pub mentioned: BTreeSet<String>,
}

type Expanded = (BTreeMap<String, Handle>, BTreeMap<String, Output>);

impl<'a, 'c> Scope<'a, 'c> {
    pub fn new(
        compiler: &'a mut Compiler<'c>,
        template: &'a Template,
        parameters: BTreeMap<String, Node>,
        placement: &'a Placement,
        facade: Option<&'a Node>,
    ) -> Self {
        Self {
            compiler,
            template,
            parameters,
            placement,
            facade,
            conditions: BTreeMap::new(),
            deciding: Vec::new(),
            in_condition: false,
            depth: 0,
            handles: BTreeMap::new(),
            mentioned: BTreeSet::new(),
        }
    }

    pub fn expand(mut self) -> Result<Expanded> {
        let body = &self.template.body;
        for (name, _) in entries(&body["conditions"])? {
            self.named_condition(name).under(name).under("conditions")?;
        }
        self.expand_resources(&body["resources"]).under("resources")?;
        let mut outputs = BTreeMap::new();
        for (name, output) in entries(&body["outputs"])? {
            outputs.insert(name.clone(), self.output(output).under(name).under("outputs")?);
        }
        Ok((self.handles, outputs))
    }

    fn expand_resources(&mut self, section: &Value) -> Result<()> {
        for (name, written) in entries(section)? {
            if self.is_switched_on(written).under(name)? {
                self.handles.insert(name.clone(), Handle::Pending(self.placement.child_path(name)));
            }
        }
        if self.handles.len() > RESOURCES {
            return super::resource::too_many();
        }
        // The first reading finds what each resource refers to. One that refers to nothing is final.
        let (mut graph, mut finished) = (BTreeMap::new(), BTreeMap::new());
        for name in self.handles.keys().cloned().collect::<Vec<_>>() {
            let resource = self.read_resource(&section[&name]).under(&name)?;
            if self.mentioned.is_empty() {
                finished.insert(name.clone(), resource);
            }
            graph.insert(name, std::mem::take(&mut self.mentioned));
        }
        for name in order::sorted(&graph, |needs| needs)? {
            let resource = match finished.remove(name) {
                Some(resource) => resource,
                None => self.read_resource(&section[name]).under(name)?,
            };
            let mut placement = self.placement.child(name);
            placement.depends_on.extend(graph[name].iter().map(|other| self.placement.child_path(other)));
            // Nothing inside a retained container is deleted, whatever it says itself.
            let policy = self.deletion_policy(&section[name]["deletion_policy"]);
            if policy.under("deletion_policy").under(name)? == DeletionPolicy::Retain {
                placement.deletion_policy = DeletionPolicy::Retain;
            }
            let handle = self.compiler.expand(resource, &placement).under(name)?;
            self.handles.insert(name.to_owned(), handle);
        }
        Ok(())
    }

    fn is_switched_on(&mut self, written: &Value) -> Result<bool> {
        self.compiler.budget.spend(MAP_WEIGHT)?;
        match &written["condition"] {
            Value::Null => Ok(true),
            condition => Ok(self.condition(condition).under("condition")?.unwrap_or(true)),
        }
    }

    fn read_resource(&mut self, written: &Value) -> Result<Resource> {
        let properties = self.translate(&written["properties"]).under("properties")?;
        let metadata = self.translate(&written["metadata"]).under("metadata")?;
        self.mention_dependencies(&written["depends_on"]).under("depends_on")?;
        let external_id = self.external_id(&written["external_id"]).under("external_id")?;
        if external_id.is_some() && !python::is_empty(&written["depends_on"]) {
            return refuse!("an external resource cannot depend on others; remove this").under("depends_on");
        }
        let update_policy = self.translate(&written["update_policy"]).under("update_policy")?;
        Ok(Resource {
            type_name: string(&written["type"])?.to_owned(),
            properties,
            metadata,
            external_id,
            update_policy,
        })
    }

    fn mention_dependencies(&mut self, written: &Value) -> Result<()> {
        let names = match written {
            Value::Null => &[],
            Value::Array(names) => names.as_slice(),
            name => std::slice::from_ref(name),
        };
        for name in names.iter().map(python::text) {
            self.compiler.budget.spend(MAP_WEIGHT + name.len())?;
            if self.handles.contains_key(&name) {
                self.mentioned.insert(name);
            } else if self.template.body["resources"].get(&name).is_none() {
                return Err(unknown("resource", &name, self.handles.keys()));
            }
        }
        Ok(())
    }

    fn external_id(&mut self, written: &Value) -> Result<Option<String>> {
        match settled(&self.translate(written)?, "the id")? {
            Some(Value::Null) => Ok(None),
            Some(Value::String(id)) if !id.is_empty() => Ok(Some(id.clone())),
            Some(_) => refuse!("this must be the id or name of something that exists"),
            None => Ok(Some(String::new())),
        }
    }

    fn deletion_policy(&mut self, written: &Value) -> Result<DeletionPolicy> {
        let policy = self.translate(written)?;
        let name = settled(&policy, "the policy")?.map(python::text).unwrap_or_default();
        if name == "delete" || name == "retain" {
            self.template.version.require(NEWTON, "a policy in lower case")?;
        }
        match name.as_str() {
            "" | "Delete" | "delete" => Ok(DeletionPolicy::Delete),
            "Retain" | "retain" => Ok(DeletionPolicy::Retain),
            "Snapshot" | "snapshot" => {
                refuse!("the policy `Snapshot` is not supported; use Retain, or snapshot the stack")
            }
            _ => refuse!("this must be Delete or Retain"),
        }
    }

    fn output(&mut self, written: &Value) -> Result<Output> {
        let value = if self.is_switched_on(written)? {
            self.translate(&written["value"]).under("value")?
        } else {
            Node::NULL
        };
        value.check_depth()?;
        check_weight(value.weight())?;
        let description = written["description"].as_str().unwrap_or("No description given");
        self.compiler.budget.spend(description.len())?;
        Ok(Output { description: description.to_owned(), value: Expr(value) })
    }
}
