//! Decides conditions. `None` is one that awaits a parameter under inspection.

use serde_json::Value;

use super::scope::Scope;
use super::settled;
use super::translate::single_entry;
use crate::document::entries;
use crate::error::{Result, Under, refuse, unknown};
use crate::python;

impl Scope<'_, '_> {
    pub fn named_condition(&mut self, name: &str) -> Result<Option<bool>> {
        self.compiler.budget.spend(name.len())?;
        if let Some(decided) = self.conditions.get(name) {
            return Ok(*decided);
        }
        let section = &self.template.body["conditions"];
        let Some(written) = section.get(name) else {
            return Err(unknown("condition", name, entries(section)?.map(|(name, _)| name)));
        };
        if let Some(start) = self.deciding.iter().position(|other| other == name) {
            return refuse!(
                "conditions form a cycle: {} -> {name}; break it",
                self.deciding[start..].join(" -> ")
            );
        }
        self.deciding.push(name.to_owned());
        let decided = self.condition(written)?;
        self.deciding.pop();
        self.conditions.insert(name.to_owned(), decided);
        Ok(decided)
    }

    pub fn condition(&mut self, written: &Value) -> Result<Option<bool>> {
        let outer = std::mem::replace(&mut self.in_condition, true);
        let decided = self.deeper(|scope| scope.decide(written));
        self.in_condition = outer;
        decided
    }

    fn decide(&mut self, written: &Value) -> Result<Option<bool>> {
        match (written, single_entry(written)) {
            (Value::String(name), _) => self.named_condition(name),
            (_, Some(("not", inner))) => Ok(self.condition(inner)?.map(|holds| !holds)),
            (_, Some((name @ ("and" | "or"), operands))) => {
                let Some(operands) = operands.as_array().filter(|operands| operands.len() >= 2) else {
                    return refuse!("`{name}` takes a list of two or more conditions");
                };
                let decided =
                    operands.iter().map(|operand| self.condition(operand)).collect::<Result<Vec<_>>>()?;
                let decisive = name == "or";
                if decided.contains(&Some(decisive)) {
                    return Ok(Some(decisive));
                }
                Ok((!decided.contains(&None)).then_some(!decisive))
            }
            (_, Some(("equals", operands))) => {
                match settled(&self.translate(operands).under("equals")?, "the condition")? {
                    None => Ok(None),
                    Some(Value::Array(pair)) if pair.len() == 2 => {
                        Ok(Some(python::equal(&pair[0], &pair[1])))
                    }
                    Some(_) => refuse!("`equals` takes a list of two values"),
                }
            }
            _ => match settled(&self.translate(written)?, "the condition")? {
                None => Ok(None),
                Some(Value::Bool(holds)) => Ok(Some(*holds)),
                Some(Value::String(name))
                    if self.template.body["conditions"].get(name).is_some()
                        && self.compiler.discretion.may_quote(name) =>
                {
                    self.named_condition(name)
                }
                Some(_) => refuse!("a condition must be true or false; use `equals`, or a boolean parameter"),
            },
        }
    }
}
