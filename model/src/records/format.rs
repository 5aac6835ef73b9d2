//! Versions of the stored form.
//!
//! Invariant: a value is stamped with the oldest format that has its shape, and is written only if every
//! member reads that format. Until something new happens, an older release can therefore still join.

/// The newest format that this release reads. A conductor refuses a store that holds a higher one.
pub const FORMAT: u32 = 6;

/// The causes that format 1 lacks, each with the format that added it.
const NEW_CAUSES: &[(&str, u32)] = &[
    ("wrong_machine", 2),
    ("disk_protected", 2),
    ("boot_check_failed", 3),
    ("properties_invalid", 3),
    ("machine_rejected", 3),
    ("conductor_failed", 3),
    ("restart_needed", 4),
    ("network_service_failed", 5),
    ("network_unusable", 6),
    ("not_as_ordered", 6),
    ("burn_in_failed", 6),
    ("health_critical", 6),
    ("host_reported", 6),
];

/// The other shapes that an older release must not pass over, as they stand in a value's JSON.
const NEW_SHAPES: &[(&str, u32)] = &[
    (r#""lingering":[{"#, 2),
    (r#""former_interfaces":["#, 2),
    (r#""image_is_hidden":true"#, 2),
    (r#""store_recovering":true"#, 2),
    (r#""store_wiped":true"#, 2),
    (r#""job":{"apply_staged":"#, 4),
    (r#""format":"bzip2""#, 4),
    (r#""console_port":"#, 5),
    (r#""wiring":{"place":"#, 5),
    (r#""is_leased_to_tenant":true"#, 5),
    (r#""in_fabric":{"#, 6),
    (r#""is_kept":true"#, 6),
];

/// The oldest format that has the shape of this JSON.
pub(crate) fn of(json: &str) -> u32 {
    let keys = [r#""cause":""#, r#""code":""#].into_iter().filter(|key| json.contains(key));
    let causes = keys.flat_map(|key| json.split(key).skip(1)).filter_map(|rest| rest.split('"').next());
    let of_causes = causes.filter_map(|cause| NEW_CAUSES.iter().find(|(new, _)| *new == cause));
    let of_shapes = NEW_SHAPES.iter().filter(|(shape, _)| json.contains(shape));
    of_causes.chain(of_shapes).map(|(_, format)| *format).fold(first(), u32::max)
}

/// What a member that states no format reads.
pub(crate) const fn first() -> u32 {
    1
}

#[cfg(test)]
mod tests {

    use strum::VariantNames;

    use super::*;
    use crate::records::{Goal, Step};
    use ironlease_types::Cause;

    #[test]
    fn every_cause_step_and_goal_that_format_1_lacks_is_listed() {
        let is_old = |json: String| of(&json) == first();
        let causes = |field| Cause::all().filter(|cause| is_old(format!(r#""{field}":"{cause}""#))).count();
        let steps = Step::VARIANTS.iter().filter(|name| Step::format_of(name) == first()).count();
        let counts = [causes("cause"), causes("code"), steps, Goal::VARIANTS.len()];
        assert_eq!(counts, [56, 56, 44, 15], "what is new needs a new format");
    }
}
