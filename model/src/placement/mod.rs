//! Choosing a node. Instances and allocations both place through here.

mod pool;
mod request;

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use strum::Display;

pub(crate) use self::pool::Pool;
use self::pool::{Profile, Standing};
pub use self::request::{MAX_LISTED_NODES, Needs, Slot, Spread, resolve_nodes};
use crate::instance::Instance;
use crate::node::Node;
use crate::verdict::{Cause, Evidence};
use crate::{Draft, Fleet, Id};

/// In the order in which they are applied. Up to `ExcludeNodes`, waiting will not help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[strum(serialize_all = "snake_case")]
enum Filter {
    CandidateNodes,
    ResourceClass,
    Traits,
    Owner,
    FailureDomain,
    ExcludeNodes,
    AlreadyTried,
    Maintenance,
    CoolingOff,
    InUse,
    NotAvailable,
    PowerUnknown,
    NoConductor,
    AntiAffinity,
}

pub struct Search<'a> {
    pub needs: &'a Needs,
    /// Nodes on which this request has already failed.
    pub tried: &'a [Id<Node>],
    /// Ironic allocates only nodes whose power state is known.
    pub needs_known_power: bool,
}

/// Nodes that are alike, less those at the `skipped` indexes, which are in order.
struct Choices<'a> {
    ids: &'a IndexSet<Id<Node>>,
    skipped: Vec<usize>,
    domain: Option<&'a str>,
}

impl Choices<'_> {
    fn len(&self) -> usize {
        self.ids.len() - self.skipped.len()
    }

    fn nth(&self, n: usize) -> Id<Node> {
        self.ids[self.skipped.iter().fold(n, |index, &skipped| index + usize::from(skipped <= index))]
    }
}

/// Chooses at random among the best nodes, so that conductors rarely race for one. The caller writes
/// the node in this draft, which is what settles a race.
pub fn place(draft: &mut Draft, search: &Search) -> Result<(Id<Node>, Option<Slot>), Evidence> {
    let (fleet, needs) = (draft.fleet, search.needs);
    let mut removed = BTreeMap::<Filter, usize>::new();
    let mut candidates = Pool::new(fleet.pool.failure_domains.clone());
    needs.candidate_nodes.iter().for_each(|&id| candidates.replace(None, fleet.get(id)));
    let pool = if needs.candidate_nodes.is_empty() { &fleet.pool } else { &candidates };
    if !needs.candidate_nodes.is_empty() {
        let listed: usize = candidates.groups.values().map(IndexSet::len).sum();
        removed.insert(Filter::CandidateNodes, fleet.table::<Node>().len() - listed);
    }

    let unwanted = unwanted(fleet, search);
    let taken = needs.spread.as_ref().map(|spread| taken_slots(fleet, spread)).unwrap_or_default();
    let load = |domain: Option<&str>| domain.and_then(|domain| taken.get(domain)).map_or(0, BTreeSet::len);
    let domain_index =
        needs.spread.as_ref().and_then(|s| pool.failure_domains.iter().position(|key| *key == s.over));
    let mut served = BTreeMap::new();
    let mut fitting = Vec::new();
    for (profile, ids) in &pool.groups {
        let domain = domain_index.and_then(|index| profile.domains[index].as_deref());
        if let Some(filter) = mismatch(needs, profile, domain) {
            *removed.entry(filter).or_default() += ids.len();
            continue;
        }
        let mut choices = Choices { ids, skipped: Vec::new(), domain };
        for (id, filter) in unwanted.get(profile).into_iter().flatten() {
            if let Some(index) = ids.get_index_of(id) {
                *removed.entry(*filter).or_default() += 1;
                choices.skipped.push(index);
            }
        }
        choices.skipped.sort_unstable();
        let group = profile.conductor_group.as_str();
        let is_strict = needs.spread.as_ref().is_some_and(|spread| spread.strict);
        let filter = match profile.standing {
            Standing::InMaintenance => Filter::Maintenance,
            Standing::CoolingOff => Filter::CoolingOff,
            Standing::InUse => Filter::InUse,
            Standing::NotAvailable => Filter::NotAvailable,
            Standing::FreeWithPowerUnknown if search.needs_known_power => Filter::PowerUnknown,
            _ if !*served.entry(group).or_insert_with(|| fleet.serves_group(group)) => Filter::NoConductor,
            _ if is_strict && load(domain) > 0 => Filter::AntiAffinity,
            _ => {
                fitting.extend((choices.len() > 0).then_some(choices));
                continue;
            }
        };
        *removed.entry(filter).or_default() += choices.len();
    }

    let least_load = fitting.iter().map(|choices| load(choices.domain)).min();
    fitting.retain(|choices| Some(load(choices.domain)) == least_load);
    let count = fitting.iter().map(Choices::len).sum::<usize>();
    let mut n = if count == 0 { 0 } else { draft.choose(count) };
    for choices in fitting {
        if n < choices.len() {
            let slot = choices.domain.map(|domain| {
                let is_free =
                    |number: &usize| !taken.get(domain).is_some_and(|numbers| numbers.contains(number));
                Slot { domain: domain.to_owned(), number: (0..).find(is_free).unwrap_or_default() }
            });
            return Ok((choices.nth(n), slot));
        }
        n -= choices.len();
    }
    Err(explain(needs, removed))
}

/// The first reason why nodes of this profile could never meet the request.
fn mismatch(needs: &Needs, profile: &Profile, domain: Option<&str>) -> Option<Filter> {
    if needs.resource_class.is_some() && needs.resource_class != profile.resource_class {
        Some(Filter::ResourceClass)
    } else if !needs.traits.is_subset(&profile.traits) {
        Some(Filter::Traits)
    } else if needs.owner.is_some() && needs.owner != profile.owner && needs.owner != profile.lessee {
        Some(Filter::Owner)
    } else if needs.spread.is_some() && domain.is_none() {
        Some(Filter::FailureDomain)
    } else {
        None
    }
}

/// The nodes that are ruled out one by one, by the profile under which the pool keeps them.
fn unwanted(fleet: &Fleet, search: &Search) -> BTreeMap<Profile, BTreeMap<Id<Node>, Filter>> {
    let excluded = search.needs.exclude_nodes.iter().map(|&id| (id, Filter::ExcludeNodes));
    let mut unwanted = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (id, filter) in search.tried.iter().map(|&id| (id, Filter::AlreadyTried)).chain(excluded) {
        if let Some(node) = fleet.get(id) {
            unwanted.entry(fleet.pool.profile(node)).or_default().insert(id, filter);
        }
    }
    unwanted
}

/// The slot numbers that a group's instances have, by domain.
fn taken_slots(fleet: &Fleet, spread: &Spread) -> BTreeMap<String, BTreeSet<usize>> {
    let prefix = format!("{}/{}/{}/", Slot::FIELD, spread.group, spread.over);
    let mut taken = BTreeMap::<_, BTreeSet<_>>::new();
    for (number, domain) in
        fleet.table::<Instance>().unique_keys_under(&prefix).filter_map(|key| key.split_once('/'))
    {
        taken.entry(domain.to_owned()).or_default().extend(number.parse::<usize>());
    }
    taken
}

fn explain(needs: &Needs, mut removed: BTreeMap<Filter, usize>) -> Evidence {
    removed.retain(|_, count| *count > 0);
    let Some(&last) = removed.keys().next_back() else {
        return Evidence::new(Cause::NoFreeNode, "No node is enrolled.");
    };
    let counts: Vec<_> = removed.iter().map(|(filter, count)| format!("{filter} {count}")).collect();
    let total: usize = removed.values().sum();
    let detail = format!("None of the {total} nodes fits. Removed by each filter: {}.", counts.join(", "));
    match (last, &needs.spread) {
        (Filter::FailureDomain, Some(spread)) => {
            let detail = format!("{detail} The nodes that match have no {} property.", spread.over);
            Evidence::new(Cause::NoMatchingNode, detail).in_field(spread.field())
        }
        _ if last <= Filter::ExcludeNodes => {
            Evidence::new(Cause::NoMatchingNode, detail).in_field(last.to_string())
        }
        _ => Evidence::new(Cause::NoFreeNode, detail),
    }
}
