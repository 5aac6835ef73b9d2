//! Choosing a node. Instances and allocations both place through here.

mod many;
mod request;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use ironlease_types::names::quoted;
use ironlease_types::{Cause, Evidence, Id, ImageNeeds, MASK};
use strum::{Display, EnumCount, EnumIter, IntoEnumIterator};

use self::many::Free;
pub(crate) use self::many::{Demand, place_some_of};
pub use self::request::{MAX_LISTED_NODES, resolve_nodes};
use crate::cache::{Bucket, Fleet, Hardware, Pool, Profile, Standing, names_gpu};
use crate::records::{Needs, Node, Slot};
use crate::transaction::Draft;

const BLIND_CHOICES: usize = 8;

/// A test that a node must pass, in the order of their use. Up to `ExcludeNodes`, waiting will not help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumCount, EnumIter)]
#[strum(serialize_all = "snake_case")]
enum Filter {
    CandidateNodes,
    ResourceClass,
    Traits,
    Owner,
    AvailabilityZone,
    Architecture,
    BootMode,
    SecureBoot,
    DiskSize,
    Networks,
    FailureDomain,
    ExcludeNodes,
    AlreadyTried,
    Maintenance,
    CoolingOff,
    InUse,
    NotAvailable,
    Observed,
    PowerUnknown,
    NoConductor,
    AntiAffinity,
}

pub struct Search<'a> {
    pub needs: &'a Needs,
    pub image: ImageNeeds,
    /// Nodes on which this request has already failed.
    pub tried: &'a [Id<Node>],
    /// Ironic allocates only nodes whose power state is known.
    pub needs_known_power: bool,
    /// A slot that is going to be given up for this one.
    pub vacates: Option<&'a Slot>,
    /// The others of its spread are of one request with it, so waiting frees none of their domains.
    pub has_lasting_peers: bool,
}

impl<'a> Search<'a> {
    pub fn new(needs: &'a Needs) -> Self {
        Self {
            needs,
            image: ImageNeeds::default(),
            tried: &[],
            needs_known_power: false,
            vacates: None,
            has_lasting_peers: false,
        }
    }
}

type Place = (Id<Node>, Option<Slot>);
pub(crate) type Placed = Result<Place, Evidence>;

/// Whether a node's ports can be on the networks that were asked for.
type IsCabled<'a> = &'a dyn Fn(&Node) -> bool;

/// How many nodes each filter removed.
type Removed = [usize; Filter::COUNT];

/// A group whose profile meets the request.
struct Match<'a> {
    group: &'a Bucket,
    /// The nodes that are ruled out one by one, by their places in the group.
    skipped: BTreeMap<usize, Filter>,
    /// Why none of it can be had at present.
    unavailable: Option<Filter>,
    scarcity: Scarcity,
}

/// The least is taken first: a machine without a GPU that was not asked for, and then one of the largest class.
type Scarcity = (bool, Reverse<usize>);

/// Chooses at random among the best nodes, so that conductors rarely race for one. The caller writes
/// the node in this draft, which is what settles a race.
pub fn place(draft: &mut Draft, search: &Search) -> Placed {
    place_among(draft, search, None)
}

/// The pool does not know the nodes' ports, so each free node is looked at only if a few choices will not do.
pub(crate) fn place_cabled(draft: &mut Draft, search: &Search, is_cabled: IsCabled) -> Placed {
    let fleet = draft.fleet;
    let mut choices =
        std::iter::repeat_with(|| place(draft, search)).take(BLIND_CHOICES).map_while(Result::ok);
    let chosen = choices.find(|(id, _)| fleet.get(*id).is_some_and(is_cabled));
    chosen.map_or_else(|| place_among(draft, search, Some(is_cabled)), Ok)
}

/// The candidates that a request names, if any. Otherwise the fleet's own pool is searched.
fn candidates(fleet: &Fleet, needs: &Needs) -> Option<Pool> {
    let mut pool =
        (!needs.candidate_nodes.is_empty()).then(|| Pool::new(fleet.pool.failure_domains.clone()))?;
    needs.candidate_nodes.iter().for_each(|&id| pool.replace(None, fleet.get(id)));
    Some(pool)
}

fn matches<'a>(
    fleet: &Fleet,
    pool: &'a Pool,
    search: &Search,
    is_cabled: Option<IsCabled>,
) -> (Vec<Match<'a>>, Removed) {
    let (needs, mut removed) = (search.needs, Removed::default());
    let in_pool: usize = pool.groups.values().map(|group| group.ids.len()).sum();
    removed[Filter::CandidateNodes as usize] = fleet.table::<Node>().len() - in_pool;

    let (unwanted, mut served) = (unwanted(fleet, search), BTreeMap::new());
    let mut class_sizes = BTreeMap::<_, usize>::new();
    pool.groups
        .iter()
        .for_each(|(it, group)| *class_sizes.entry(&it.resource_class).or_default() += group.ids.len());
    let wants_gpu = needs.traits.iter().any(|name| names_gpu(name));
    let zone = needs.zone.as_ref().and_then(|name| Some((pool.column_of(Needs::ZONE)?, pool.domain(name))));
    let mut matches = Vec::new();
    for (profile, group) in &pool.groups {
        if let Some(filter) = mismatch(needs, profile).or_else(|| unsuited(search.image, profile.hardware)) {
            removed[filter as usize] += group.ids.len();
            continue;
        }
        let conductors = profile.conductor_group.as_str();
        let unavailable = match profile.standing {
            Standing::InMaintenance => Some(Filter::Maintenance),
            Standing::CoolingOff => Some(Filter::CoolingOff),
            Standing::InUse => Some(Filter::InUse),
            Standing::NotAvailable => Some(Filter::NotAvailable),
            Standing::Observed => Some(Filter::Observed),
            Standing::FreeWithPowerUnknown if search.needs_known_power => Some(Filter::PowerUnknown),
            _ => (!*served.entry(conductors).or_insert_with(|| fleet.serves_group(conductors)))
                .then_some(Filter::NoConductor),
        };
        let skipped = unwanted
            .get(profile)
            .into_iter()
            .flatten()
            .filter_map(|(id, filter)| Some((group.ids.get_index_of(id)?, *filter)));
        let is_uncabled =
            |id: &Id<Node>| is_cabled.is_some_and(|is_cabled| !fleet.get(*id).is_some_and(is_cabled));
        // Of nodes that cannot be had now, it matters only whether one could ever do.
        let is_looked_at =
            is_cabled.is_some() && (unavailable.is_none() || group.ids.iter().all(is_uncabled));
        let places = 0..if is_looked_at { group.ids.len() } else { 0 };
        let uncabled = places.filter(|&place| is_uncabled(&group.ids[place]));
        let outside = zone.into_iter().flat_map(|(column, zone)| {
            let places = group.domains[column].iter().enumerate();
            places
                .filter(move |(_, own)| own.is_none() || **own != zone)
                .map(|(place, _)| (place, Filter::AvailabilityZone))
        });
        let skipped = skipped.chain(uncabled.map(|place| (place, Filter::Networks))).chain(outside).collect();
        // A spread needs every class that its domains have.
        let class_size = if needs.spread.is_some() { 0 } else { class_sizes[&profile.resource_class] };
        let scarcity = (!wants_gpu && profile.has_gpu(), Reverse(class_size));
        matches.push(Match { group, skipped, unavailable, scarcity });
    }

    (matches, removed)
}

fn place_among(draft: &mut Draft, search: &Search, is_cabled: Option<IsCabled>) -> Placed {
    let (fleet, needs) = (draft.fleet, search.needs);
    let candidates = candidates(fleet, needs);
    let pool = candidates.as_ref().unwrap_or(&fleet.pool);
    let (matches, mut removed) = matches(fleet, pool, search, is_cabled);
    let placed = match &needs.spread {
        None => choose_any(draft, &matches, &mut removed).map(|id| (id, None)),
        Some(spread) => {
            let mut free = Free::among(fleet, pool, search, &matches, &mut removed);
            if search.has_lasting_peers && free.is_in_every_domain() {
                let detail = format!(
                    "Its server group has a server in every {} that has a matching node.",
                    spread.over
                );
                return Err(Evidence::new(Cause::NoMatchingNode, detail).in_field("scheduler_hints"));
            }
            free.take(draft, |_| true)
        }
    };
    placed.ok_or_else(|| explain(search, fleet, &removed))
}

/// Whether no node is free for a request now, and a restored one will be after its cutover.
pub(crate) fn awaits_cutover(fleet: &Fleet, needs: &Needs) -> bool {
    let is_wanted = |id: &&Id<Node>| {
        !needs.exclude_nodes.contains(id)
            && (needs.candidate_nodes.is_empty() || needs.candidate_nodes.contains(id))
    };
    let wanted = |standings: &'static [Standing]| {
        let groups = fleet.pool.groups.iter();
        let groups =
            groups.filter(|(it, _)| standings.contains(&it.standing) && mismatch(needs, it).is_none());
        groups.flat_map(|(_, group)| &group.ids).filter(is_wanted).filter_map(|&id| fleet.get(id))
    };
    wanted(&[Standing::Observed]).any(|node| node.is_restored())
        && wanted(&[Standing::Free, Standing::FreeWithPowerUnknown]).next().is_none()
}

fn choose_any(draft: &mut Draft, matches: &[Match], removed: &mut Removed) -> Option<Id<Node>> {
    let usable = |found: &Match| found.group.ids.len() - found.skipped.len();
    for found in matches {
        found.skipped.values().for_each(|&filter| removed[filter as usize] += 1);
        found.unavailable.into_iter().for_each(|filter| removed[filter as usize] += usable(found));
    }
    let free = matches.iter().filter(|found| found.unavailable.is_none());
    let least = free.clone().filter(|found| usable(found) > 0).map(|found| found.scarcity).min()?;
    let free = free.filter(|found| found.scarcity == least);
    let mut n = draft.choose(free.clone().map(usable).sum())?;
    for found in free {
        if n < usable(found) {
            return Some(
                found.group.ids
                    [found.skipped.keys().fold(n, |place, &skipped| place + usize::from(skipped <= place))],
            );
        }
        n -= usable(found);
    }
    None
}

/// The first reason why nodes of this profile could never meet the request.
fn mismatch(needs: &Needs, profile: &Profile) -> Option<Filter> {
    if needs.resource_class.is_some() && needs.resource_class != profile.resource_class {
        Some(Filter::ResourceClass)
    } else if !needs.traits.is_subset(&profile.traits) {
        Some(Filter::Traits)
    } else if needs.owner.is_some() && needs.owner != profile.owner && needs.owner != profile.lessee {
        Some(Filter::Owner)
    } else {
        None
    }
}

/// The first reason why such a machine could not run the image. What is not known of either rules nothing out.
fn unsuited(image: ImageNeeds, machine: Hardware) -> Option<Filter> {
    if image.architecture.zip(machine.architecture).is_some_and(|(needed, own)| needed != own) {
        Some(Filter::Architecture)
    } else if image.only_boots_by.zip(machine.boot_mode).is_some_and(|(needed, own)| needed != own) {
        Some(Filter::BootMode)
    } else if image.is_signed == Some(false) && machine.needs_signatures {
        Some(Filter::SecureBoot)
    } else {
        // `local_gb` is rounded down, and one less than the disk has.
        let is_larger = |(bytes, gib): (u64, u64)| bytes >> 30 >= gib.saturating_add(2);
        image.disk_bytes.zip(machine.disk_gib).is_some_and(is_larger).then_some(Filter::DiskSize)
    }
}

/// The nodes that are ruled out one by one, by the profile under which the pool keeps them.
fn unwanted(fleet: &Fleet, search: &Search) -> BTreeMap<Profile, BTreeMap<Id<Node>, Filter>> {
    let excluded = search.needs.exclude_nodes.iter().map(|&id| (id, Filter::ExcludeNodes));
    let mut unwanted = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (id, filter) in search.tried.iter().map(|&id| (id, Filter::AlreadyTried)).chain(excluded) {
        if let Some(node) = fleet.get(id) {
            unwanted.entry(Profile::of(node)).or_default().insert(id, filter);
        }
    }
    unwanted
}

/// What a request asks for, as far as this filter goes by a value.
fn asked(filter: Filter, Search { needs, image, .. }: &Search, fleet: &Fleet) -> Option<String> {
    let names = |ids: &[Id<Node>]| {
        let labels = ids.iter().take(3).map(|id| fleet.get(*id).map_or(id.to_string(), Node::label));
        labels.chain((ids.len() > 3).then(|| "others".into())).collect::<Vec<_>>().join(" ")
    };
    let value = match filter {
        Filter::CandidateNodes => names(&needs.candidate_nodes),
        Filter::ExcludeNodes => names(&needs.exclude_nodes),
        Filter::ResourceClass if needs.resource_class_is_hidden => MASK.into(),
        Filter::ResourceClass => quoted(needs.resource_class.as_ref()?),
        Filter::Traits => needs.traits.iter().map(String::as_str).collect::<Vec<_>>().join(" "),
        Filter::Owner => quoted(needs.owner.as_ref()?),
        Filter::AvailabilityZone if needs.zone_is_hidden => MASK.into(),
        Filter::AvailabilityZone => quoted(needs.zone.as_ref()?),
        Filter::Architecture => image.architecture?.to_string(),
        Filter::BootMode => image.only_boots_by?.to_string(),
        Filter::SecureBoot => "off, since the image is not signed".into(),
        Filter::DiskSize => format!("{} GiB", image.disk_bytes?.div_ceil(1 << 30)),
        _ => return None,
    };
    (!value.is_empty()).then(|| format!("{filter} {value}"))
}

fn by_filter(removed: &Removed) -> BTreeMap<Filter, usize> {
    Filter::iter().zip(removed.iter().copied()).filter(|(_, count)| *count > 0).collect()
}

/// Says what each filter has removed, and what was asked for.
fn account(search: &Search, fleet: &Fleet, removed: &BTreeMap<Filter, usize>) -> String {
    let counts = Vec::from_iter(removed.iter().map(|(filter, count)| format!("{filter} {count}")));
    let is_named = |filter: &Filter| removed.contains_key(filter) || *filter <= Filter::Owner;
    let asked =
        Vec::from_iter(Filter::iter().filter(is_named).filter_map(|filter| asked(filter, search, fleet)));
    let lists = [("Removed by each filter", counts), ("Asked for", asked)];
    let lists = lists.iter().filter(|(_, items)| !items.is_empty());
    Vec::from_iter(lists.map(|(what, items)| format!("{what}: {}.", items.join(", ")))).join(" ")
}

fn explain(search: &Search, fleet: &Fleet, removed: &Removed) -> Evidence {
    let (needs, removed) = (search.needs, by_filter(removed));
    let Some(&last) = removed.keys().next_back() else {
        return Evidence::new(Cause::NoFreeNode, "No node is enrolled.");
    };
    let total: usize = removed.values().sum();
    let detail = format!("None of the {total} nodes fits. {}", account(search, fleet, &removed));
    match (last, &needs.spread) {
        (Filter::FailureDomain, Some(spread)) => {
            let detail = format!("{detail} The nodes that match have no {} property.", spread.over);
            Evidence::new(Cause::NoMatchingNode, detail).in_field(spread.field())
        }
        (Filter::Networks, _) => {
            let detail = format!(
                "{detail} Each of the cloud's networks needs a port of the node to itself, on its physical_network, and \
                 a network_interface that can reach it."
            );
            Evidence::new(Cause::NoMatchingNode, detail).in_field("networks")
        }
        (Filter::Architecture | Filter::BootMode | Filter::SecureBoot | Filter::DiskSize, _) => {
            Evidence::new(Cause::NoMatchingNode, detail).in_field("image")
        }
        _ if last <= Filter::ExcludeNodes => {
            Evidence::new(Cause::NoMatchingNode, detail).in_field(last.to_string())
        }
        _ => Evidence::new(Cause::NoFreeNode, detail),
    }
}
