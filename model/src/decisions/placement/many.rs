//! Choosing among the free nodes one by one: for a spread, and for a group's members.

use std::collections::{BTreeMap, BTreeSet};

use ironlease_types::{Cause, Evidence, Id};

use super::{
    Filter, IsCabled, Match, Place, Removed, Scarcity, Search, account, by_filter, candidates, explain,
    matches,
};
use crate::cache::{Fleet, Pool};
use crate::records::{Instance, Node, Slot, Spread};
use crate::transaction::Draft;

/// The nodes that a request can have now.
pub(super) struct Free<'a> {
    pool: &'a Pool,
    spread: Option<&'a Spread>,
    vacates: Option<&'a Slot>,
    /// By the place of their domain in the pool's list, which is 0 if there is no spread.
    nodes: BTreeMap<Scarcity, Vec<Vec<&'a Id<Node>>>>,
    /// The slot numbers that the spread's group has in each domain.
    taken: Vec<BTreeSet<usize>>,
    /// Whether each domain has a node that matches, free or not.
    has_match: Vec<bool>,
}

impl<'a> Free<'a> {
    pub fn among(
        fleet: &Fleet,
        pool: &'a Pool,
        Search { needs, vacates, .. }: &Search<'a>,
        matches: &[Match<'a>],
        removed: &mut Removed,
    ) -> Self {
        let (spread, domains) = (needs.spread.as_ref(), pool.domain_names.len().max(1));
        let mut taken = vec![BTreeSet::new(); domains];
        let is_kept = |slot: &(&str, usize)| vacates.is_none_or(|own| (&*own.domain, own.number) != *slot);
        for (name, number) in spread.into_iter().flat_map(|spread| taken_slots(fleet, spread)).filter(is_kept)
        {
            pool.domain_names
                .get_index_of(name)
                .into_iter()
                .for_each(|domain| _ = taken[domain].insert(number));
        }
        let column = spread.map(|spread| pool.column_of(&spread.over));
        let is_strict = spread.is_some_and(|spread| spread.strict);
        let (mut nodes, mut has_match) = (BTreeMap::new(), vec![false; domains]);
        for Match { group, skipped, unavailable, scarcity } in matches {
            let nodes = nodes.entry(*scarcity).or_insert_with(|| vec![Vec::new(); domains]);
            for (place, id) in group.ids.iter().enumerate() {
                let domain = column.map_or(Some(0), |column| group.domains[column?][place]);
                let Some(domain) = domain.map(|domain| domain as usize) else {
                    removed[Filter::FailureDomain as usize] += 1;
                    continue;
                };
                let is_shared = is_strict && !taken[domain].is_empty();
                let filter = skipped
                    .get(&place)
                    .copied()
                    .or(*unavailable)
                    .or(is_shared.then_some(Filter::AntiAffinity));
                has_match[domain] |= filter.is_none_or(|filter| filter > Filter::ExcludeNodes);
                match filter {
                    Some(filter) => removed[filter as usize] += 1,
                    None => nodes[domain].push(id),
                }
            }
        }
        Self { pool, spread, vacates: *vacates, nodes, taken, has_match }
    }

    fn is_strict(&self) -> bool {
        self.spread.is_some_and(|spread| spread.strict)
    }

    /// Whether anti-affinity leaves no domain, however many nodes were free.
    pub fn is_in_every_domain(&self) -> bool {
        let mut domains =
            self.has_match.iter().zip(&self.taken).filter(|(has_match, _)| **has_match).peekable();
        self.is_strict() && domains.peek().is_some() && domains.all(|(_, taken)| !taken.is_empty())
    }

    /// How many could be taken.
    fn len(&self) -> usize {
        let in_domain = |domain: usize| self.nodes.values().map(|nodes| nodes[domain].len()).sum::<usize>();
        let most = if self.is_strict() { 1 } else { usize::MAX };
        (0..self.taken.len()).map(|domain| in_domain(domain).min(most)).sum()
    }

    /// At random among the least scarce, in the domains that have the fewest of the spread's group.
    fn draw(&mut self, draft: &mut Draft) -> Option<(usize, Id<Node>)> {
        let nodes = self.nodes.values_mut().find(|nodes| nodes.iter().any(|it| !it.is_empty()))?;
        let domains = nodes.iter().zip(&self.taken).enumerate().filter(|(_, (free, _))| !free.is_empty());
        let fewest = domains.clone().map(|(_, (_, taken))| taken.len()).min()?;
        let mut best = domains
            .filter(|(_, (_, taken))| taken.len() == fewest)
            .map(|(domain, (free, _))| (domain, free.len()));
        let mut n = draft.choose(best.clone().map(|(_, free)| free).sum())?;
        let (domain, _) = best.find(|&(_, free)| n.checked_sub(free).map(|rest| n = rest).is_none())?;
        Some((domain, *nodes[domain].swap_remove(n)))
    }

    /// The best node that `suits`.
    pub fn take(&mut self, draft: &mut Draft, suits: impl Fn(Id<Node>) -> bool) -> Option<Place> {
        let (domain, id) = std::iter::from_fn(|| self.draw(draft)).find(|&(_, id)| suits(id))?;
        if self.is_strict() {
            self.nodes.values_mut().for_each(|nodes| nodes[domain].clear());
        }
        let slot = self.spread.map(|_| {
            let name = &self.pool.domain_names[domain];
            let is_still_held =
                |number| self.vacates.is_some_and(|it| (&it.domain, it.number) == (name, number));
            let number = (0..).find(|number| !self.taken[domain].contains(number) && !is_still_held(*number));
            let number = number.unwrap_or_default();
            self.taken[domain].insert(number);
            Slot { domain: name.clone(), number }
        });
        Some((id, slot))
    }
}

/// The domain and the number of each slot that the instances of a spread's group have.
fn taken_slots<'a>(fleet: &'a Fleet, spread: &Spread) -> Vec<(&'a str, usize)> {
    let prefix = format!("{}/{}/{}/", Slot::FIELD, spread.group, spread.over);
    let slots = fleet.table::<Instance>().unique_keys_under(&prefix).filter_map(|key| key.split_once('/'));
    slots.filter_map(|(number, domain)| Some((domain, number.parse().ok()?))).collect()
}

/// How many nodes a group needs in all, how many it has, and how many one commit can claim.
pub(crate) struct Demand {
    pub count: usize,
    pub claimed: usize,
    pub at_once: usize,
}

/// The next few nodes for a group, provided that there are enough for all of it.
pub(crate) fn place_some_of(
    draft: &mut Draft,
    search: &Search,
    Demand { count, claimed, at_once }: Demand,
    is_cabled: Option<IsCabled>,
) -> Result<Vec<Place>, Evidence> {
    let (fleet, needs) = (draft.fleet, search.needs);
    let candidates = candidates(fleet, needs);
    let pool = candidates.as_ref().unwrap_or(&fleet.pool);
    // Every node's cables are looked at for the first members. For the others, those of the nodes that are drawn will do.
    if let Some(is_cabled) = is_cabled.filter(|_| claimed > 0) {
        let (matches, mut removed) = matches(fleet, pool, search, None);
        let mut free = Free::among(fleet, pool, search, &matches, &mut removed);
        let suits = |id| fleet.get(id).is_some_and(is_cabled);
        let placed = Vec::from_iter((claimed..count).take(at_once).map_while(|_| free.take(draft, suits)));
        if !placed.is_empty() {
            return Ok(placed);
        }
    }
    let (matches, mut removed) = matches(fleet, pool, search, is_cabled);
    let mut free = Free::among(fleet, pool, search, &matches, &mut removed);
    let found = claimed + free.len();
    if found >= count {
        return Ok((claimed..count).take(at_once).filter_map(|_| free.take(draft, |_| true)).collect());
    }
    let removed_for_good: usize = removed[..=Filter::ExcludeNodes as usize].iter().sum();
    let (matching, what) = match free.spread.filter(|spread| spread.strict) {
        Some(spread) => (
            free.has_match.iter().filter(|it| **it).count(),
            format!("nodes, each in another {}", spread.over),
        ),
        None => (fleet.table::<Node>().len() - removed_for_good, "nodes".to_owned()),
    };
    let account = account(search, fleet, &by_filter(&removed));
    Err(if matching == 0 {
        explain(search, fleet, &removed)
    } else if matching < count {
        let detail =
            format!("The group needs {count} {what}, and the fleet has only {matching} that fit. {account}");
        Evidence::new(Cause::NoMatchingNode, detail.trim_end()).in_field("count")
    } else {
        let detail = format!("The group needs {count} {what}, and only {found} that fit are free. {account}");
        Evidence::new(Cause::NoFreeNode, detail.trim_end())
    })
}
