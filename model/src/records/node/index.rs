//! How the replica indexes a node, and what its events say.

use ironlease_types::{Id, Timestamp};

use super::Step;
use crate::records::{Facet, Kind, Netboot, Node, Record, Subject, Summary, Tag, Trial};

impl Node {
    fn trials_under_way(&self) -> impl Iterator<Item = Id<Trial>> {
        let work = self.work.as_deref();
        let starting =
            self.netboot.as_deref().filter(|it| it.agent.as_ref().is_some_and(|it| it.address.is_none()));
        work.into_iter()
            .flat_map(move |work| {
                [work.trial, work.check_trial, starting.map(Netboot::trial), starting.and(work.network_trial)]
            })
            .flatten()
    }

    fn facets(&self) -> impl Iterator<Item = (Facet, &str)> {
        let settings = &self.settings;
        let single = [
            (Facet::Driver, Some(settings.driver.name)),
            (Facet::ResourceClass, settings.resource_class.as_deref()),
            (Facet::Shard, settings.shard.as_deref()),
            (Facet::Project, settings.owner.as_deref()),
            (Facet::Project, settings.lessee.as_deref()),
            (Facet::Associated, settings.instance_uuid.map(|_| "")),
            (Facet::Retired, settings.retired.then_some("")),
            (Facet::Faulty, self.automatic_hold().map(|_| "")),
        ];
        let traits = settings.traits.iter().map(|name| (Facet::Trait, name.as_str()));
        single.into_iter().filter_map(|(facet, value)| Some((facet, value?))).chain(traits)
    }
}

impl Record for Node {
    fn name(&self) -> Option<&str> {
        self.settings.name.as_deref()
    }

    fn unique_values(&self) -> Vec<(&'static str, String)> {
        let instance = self.settings.instance_uuid.map(|uuid| ("instance_uuid", uuid.to_string()));
        instance.into_iter().chain(self.console_port.map(|port| ("console_port", port.to_string()))).collect()
    }

    fn tags(&self) -> Vec<Tag> {
        let group = self.quarantine_id();
        let counted = self.automatic_hold().and_then(|hold| Some(Tag::Counted(group, hold.generation()?)));
        let is_pending = self.work.is_some()
            || self.should_return_to_pool()
            || self.is_being_taken_in()
            || self.due_complaint().is_some()
            || self.review_time().is_some()
            || self.needs_rewiring()
            || self.unreached.is_some();
        let counts = counted.is_some();
        let mut tags = vec![Tag::InState(self.state), Tag::InGroup(group)];
        tags.extend(counted);
        tags.extend(self.facets().map(|(facet, value)| facet.tag(value)));
        tags.extend(self.settings.chassis.map(Tag::InChassis));
        tags.extend(self.settings.parent.map(Tag::ChildOf));
        tags.extend(self.suspicion().map(|suspicion| Tag::Awaits(suspicion.trial)));
        tags.extend(self.trials_under_way().map(Tag::Trying));
        tags.extend((self.is_rechecked() && counts).then_some(Tag::Remedying(group)));
        tags.extend(self.incident().map(Tag::InIncident));
        tags.extend(self.served_from.clone().map(Tag::ServedFrom));
        tags.extend(is_pending.then_some(Tag::Pending(Kind::Node)));
        tags.extend(self.idle_agent.as_ref().map(|_| Tag::HasIdleAgent));
        tags.extend(self.is_polled().then_some(Tag::Polled));
        tags.extend(self.in_maintenance().then_some(Tag::InMaintenance));
        tags.extend(self.is_observed().then_some(Tag::Observed));
        tags.extend(self.is_unidentified().then_some(Tag::Unidentified));
        tags.extend(self.is_restored().then_some(Tag::Restored));
        tags
    }

    fn summary(&self) -> Option<Summary<'_>> {
        Some(Summary::Node {
            uuid: self.id.uuid(),
            name: self.name(),
            provision_state: self.state,
            target_provision_state: self.target_state(),
            power_state: self.power,
            target_power_state: self.target_power(),
            maintenance: self.in_maintenance(),
            instance_uuid: self.settings.instance_uuid,
            last_error: self.last_error(),
        })
    }

    fn concerns(&self) -> Vec<Subject> {
        self.incident().map(Subject::Ticket).into_iter().collect()
    }

    fn format(&self) -> u32 {
        let steps = self.work.iter().flat_map(|work| &work.steps);
        let is_new = self.settings.instance_info.has_compact_config_drive() || self.settings.is_switched();
        let of_settings = self.settings.driver.format.max(if is_new { 5 } else { 1 });
        let is_newer = self.intake.is_some()
            || self.has_hardware_fault()
            || !self.complaints.is_empty()
            || (self.claim.is_some() && self.settings.instance_uuid.is_none());
        steps
            .map(|step| Step::format_of(step.into()))
            .chain(is_newer.then_some(6))
            .fold(of_settings, u32::max)
    }

    fn touch(&mut self, now: Timestamp) {
        self.updated_at = Some(now);
    }
}
