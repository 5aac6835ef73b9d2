//! The fuzz targets on their samples, and on a few seeded mutations of each. `FUZZ_ROUNDS` makes more.

use std::fs;
use std::panic::catch_unwind;

use ironlease_chaos_tests::parsers::TARGETS;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

const FUZZ: &str = "../fuzz";
const AWKWARD: [&[u8]; 10] = [
    b"\0\0\0\0",
    b"\xff\xff\xff\xff",
    b"\x7f",
    b"18446744073709551615",
    b"-1",
    "é".as_bytes(),
    b"{",
    b"[",
    b"\n",
    b"/",
];

fn mutated(sample: &[u8], random: &mut StdRng) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for _ in 0..random.random_range(1..4) {
        // Half go to the start, where the headers are.
        let reach = if random.random_bool(0.5) { bytes.len().min(112) } else { bytes.len() };
        let (at, awkward) = (random.random_range(0..=reach), AWKWARD[random.random_range(0..AWKWARD.len())]);
        let up_to = |length: usize| at..bytes.len().min(at + length);
        let (range, new) = match random.random_range(0..5) {
            0 => (up_to(1), vec![random.random()]),
            1 => (up_to(awkward.len()), awkward.to_vec()),
            2 => (up_to(0), awkward.to_vec()),
            3 => (up_to(0), bytes[up_to(random.random_range(1..40))].to_vec()),
            _ => (up_to(1 << random.random_range(0..8)), Vec::new()),
        };
        bytes.splice(range, new);
    }
    bytes
}

#[test]
fn no_parser_panics_on_its_samples_or_on_mutations_of_them() {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(10, |count| count.parse().unwrap());
    let mut failures = Vec::new();
    for &(name, target) in TARGETS {
        println!("{name}");
        assert!(fs::exists(format!("{FUZZ}/src/bin/{name}.rs")).unwrap(), "libFuzzer does not run {name}");
        for path in fs::read_dir(format!("{FUZZ}/samples/{name}")).unwrap().map(|entry| entry.unwrap().path())
        {
            let (sample, mut random) = (fs::read(&path).unwrap(), StdRng::seed_from_u64(1));
            let mut inputs =
                [sample.clone()].into_iter().chain((0..rounds).map(|_| mutated(&sample, &mut random)));
            let fatal = inputs.find(|input| catch_unwind(|| target(input)).is_err());
            failures.extend(fatal.map(|input| format!("{}: {}", path.display(), input.escape_ascii())));
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
