//! Stacks across projects, in pages that can be searched and counted, which Heat's lists are not.

use ironlease_model::{Fleet, Instance, Resource, Snapshot, Stack, StackTag, Stage, Tag};
use ironlease_types::Id;
use ironlease_types::fleet::{ResourceView, SnapshotView, StackView, Time};

use super::failures::{code_of, failed_by};
use super::{HasView, Search, page, show};
use crate::call::Call;
use crate::error::Answer;
use crate::heat::snapshots::{snapshot_action, snapshot_reason};
use crate::paging::Scope;
use crate::route::{Route, Rule, get};

pub fn routes() -> Vec<Route> {
    let (one, own) = ("/fleet/v1/stacks/{id}", Rule::own::<Stack>());
    vec![
        get("/fleet/v1/stacks", Rule::OWN, list, "List the stacks of every project that the caller sees")
            .query("failed_by:client|fleet")
            .pages::<Stack>(),
        show::<Stack>(one, own, "Show a stack"),
        get(format!("{one}/resources"), own, resources, "List a stack's resources, at every depth")
            .query("failed:flag")
            .pages::<Resource>(),
        get(format!("{one}/snapshots"), own, snapshots, "List a stack's snapshots").pages::<Snapshot>(),
    ]
}

impl HasView for Stack {
    const PLURAL: &str = "stacks";
    type View = StackView;

    fn view(&self, fleet: &Fleet) -> StackView {
        StackView {
            uuid: self.id.uuid(),
            name: self.name.clone(),
            project: self.project.clone(),
            description: self.description.clone(),
            status: self.status.to_string(),
            reason: crate::heat::status_reason(fleet, self),
            hint: self.status.hint.as_deref().cloned(),
            created_at: Time(self.created_at),
            updated_at: self.updated_at.map(Time),
        }
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        let (status, code) = (self.status.to_string(), code_of(self.status.hint.as_deref()));
        search.finds(&[Some(&self.name), Some(&self.project), Some(&status), code], &[Some(self.id.uuid())])
    }
}

impl HasView for Resource {
    const PLURAL: &str = "resources";
    type View = ResourceView;

    fn view(&self, fleet: &Fleet) -> ResourceView {
        let physical = self.shown_physical().map(|physical| physical.id);
        ResourceView {
            path: self.path.clone(),
            r#type: self.type_name.clone(),
            status: self.status.to_string(),
            reason: self.status.reason.clone(),
            hint: self.status.hint.as_deref().cloned(),
            instance: physical.filter(|&id| fleet.get::<Instance>(Id::new(id)).is_some()),
        }
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        search.finds(&[Some(&self.path), Some(&self.type_name), Some(&self.status.to_string())], &[])
    }
}

impl HasView for Snapshot {
    const PLURAL: &str = "snapshots";
    type View = SnapshotView;

    fn view(&self, fleet: &Fleet) -> SnapshotView {
        SnapshotView {
            uuid: self.id.uuid(),
            name: self.name.clone(),
            status: format!("{}_{}", snapshot_action(self), self.status.stage),
            reason: snapshot_reason(fleet, self),
            hint: self.status.hint.as_deref().cloned(),
            created_at: Time(self.created_at),
        }
    }

    fn is_found(&self, search: &Search, _: &Fleet) -> bool {
        search.finds(&[self.name.as_deref()], &[Some(self.id.uuid())])
    }
}

async fn list(call: Call) -> Answer {
    let failed_by = failed_by(&call)?;
    let matches = |it: &Stack| failed_by(it.status.stage == Stage::Failed, it.status.hint.as_deref());
    call.read(|fleet| page(&call, fleet, Scope::All, matches)).await
}

async fn resources(call: Call) -> Answer {
    let failed = call.optional_flag("failed")?;
    let matches = |it: &Resource| failed.is_none_or(|wanted| (it.status.stage == Stage::Failed) == wanted);
    call.read(|fleet| {
        let stack = fleet.require::<Stack>(call.ident())?;
        page(&call, fleet, Scope::Tagged(Tag::Stack(stack.id, StackTag::Resource)), matches)
    })
    .await
}

async fn snapshots(call: Call) -> Answer {
    call.read(|fleet| {
        let stack = fleet.require::<Stack>(call.ident())?;
        page::<Snapshot>(&call, fleet, Scope::Tagged(Tag::Stack(stack.id, StackTag::Snapshot)), |_| true)
    })
    .await
}
