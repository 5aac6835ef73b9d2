//! Versions of the stored form.
//!
//! Invariant: a value is stamped with the oldest format that has its shape, and is written only if every
//! member reads that format. Until something new happens, an older release can therefore still join.

/// The newest format that this release reads. A conductor refuses a store that holds a higher one.
pub const FORMAT: u32 = 2;

/// What format 1 cannot read, or must not pass over, as it stands in a value's JSON.
#[rustfmt::skip]
const NEW_IN_2: &[&str] = &[
    r#""cause":"wrong_machine""#, r#""code":"wrong_machine""#,
    r#""cause":"disk_protected""#, r#""code":"disk_protected""#,
    r#""lingering":[{"#, r#""former_interfaces":["#, r#""image_is_hidden":true"#,
    r#""store_recovering":true"#, r#""store_wiped":true"#,
];

/// The oldest format that has the shape of this JSON.
pub(crate) fn of(json: &str) -> u32 {
    if NEW_IN_2.iter().any(|shape| json.contains(shape)) { 2 } else { 1 }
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
        let steps = Step::VARIANTS.len() - Step::NEW_IN_FORMAT_2.len();
        let counts = [causes("cause"), causes("code"), steps, Goal::VARIANTS.len()];
        assert_eq!(counts, [56, 56, 44, 15], "what is new needs a new format");
    }
}
