use rand::RngExt;
use rand::seq::IndexedRandom;

use super::structure::{MAIN, NODE};
use super::*;

fn lines(count: usize, line: impl Fn(usize, usize) -> String) -> String {
    (0..count).map(|index| line(index, index + 1) + "\n").collect()
}

fn group(count: usize, member: &str) -> String {
    format!("{{type: OS::Heat::ResourceGroup, properties: {{count: {count}, resource_def: {member}}}}}")
}

#[test]
fn each_limit_is_named() {
    let output = |value: String| format!("outputs: {{o: {{value: {value}}}}}");
    let (kilobyte, ten) = ("a".repeat(1000), "[0,1,2,3,4,5,6,7,8,9]");
    let grow = |inner: String| format!("{{str_replace: {{template: {kilobyte}, params: {{a: {inner}}}}}}}");
    let config = |text: String| format!("{{type: OS::Heat::SoftwareConfig, properties: {{config: {text}}}}}");
    for (body, words) in [
        (format!("#{}", kilobyte.repeat(600)), "512 KiB"),
        (format!("#{}", kilobyte.repeat(800)), "640 KiB"),
        (output("[".repeat(100)), "40 levels"),
        (format!("a:\n{}", "- ".repeat(100_000)), "40 levels"),
        (
            format!("a0: &a0 x\n{}", lines(40, |n, next| format!("a{next}: &a{next} [*a{n}, *a{n}]"))),
            "aliases expand",
        ),
        (format!("conditions:\n{}", lines(5000, |n, next| format!("  c{n}: c{next}"))), "100 levels"),
        (
            format!("resources: {{g: {}}}", group(1000, &group(1000, "{type: OS::Heat::None}"))),
            "2000 resources",
        ),
        (output(grow(grow(kilobyte.clone()))), "8 MiB"),
        (
            output(format!(
                "{{repeat: {{template: x, for_each: {{{}}}}}}}",
                lines(30, |n, _| format!(" k{n}: {ten},")).replace('\n', "")
            )),
            "8 MiB",
        ),
        (format!("resources: {{c: {}}}", config(kilobyte.repeat(140))), "128 KiB"),
        (
            format!(
                "resources: {{g: {}}}",
                group(
                    1900,
                    &format!("{{type: OS::Heat::None, properties: {{k: {}}}}}", kilobyte.repeat(100))
                )
            ),
            "128 MiB",
        ),
        (
            "parameters: {p: {type: string, constraints: [allowed_pattern: '(a{999}){999}']}}".to_owned(),
            "256 KiB",
        ),
    ] {
        refused(compile(&source(&body, &[])), words);
    }
}

#[test]
fn templates_nest_five_deep() {
    let nest = |levels: usize, last: &str| {
        let uses = |level: usize| format!("resources: {{r: {{type: t{level}.yaml}}}}");
        let body = |level| if level == levels { last.to_owned() } else { uses(level + 1) };
        let files = (1..=levels).map(|level| (format!("t{level}.yaml"), template(&body(level)))).collect();
        compile(&Source { files, ..source(&uses(1), &[]) })
    };
    assert_eq!(nest(5, "").unwrap().resources.len(), 5);
    refused(nest(6, ""), "5 levels");
    refused(nest(2, "resources: {r: {type: t1.yaml}}"), "t1.yaml -> t2.yaml -> t1.yaml");
}

#[test]
fn wide_and_long_stacks_compile() {
    let wide = group(1000, "{type: OS::Nova::Server, properties: {name: web-%index%, image: i, flavor: f}}");
    let wide =
        format!("resources: {{g: {wide}}}\noutputs: {{o: {{value: {{get_attr: [g, first_address]}}}}}}");
    assert_eq!(compile(&source(&wide, &[])).unwrap().outputs["o"].value.references().len(), 1000);
    let chain = lines(1999, |n, next| format!("  r{n}: {{type: OS::Heat::None, depends_on: r{next}}}"));
    let long = format!("resources:\n{chain}  r1999: {{type: OS::Heat::None}}");
    assert_eq!(compile(&source(&long, &[])).unwrap().resources.len(), 2000);
}

#[test]
fn mutated_templates_work_or_are_refused_with_a_line() {
    let mut accepted = 0;
    for seed in 0..1500 {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut texts = [MAIN, NODE]
            .map(|text| text.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_').collect::<Vec<_>>());
        let words =
            [&texts[0][..], &["null,", "[],", "{},", "-1,", "é", "&a ", "*a ", "'',", "\t", "\n"]].concat();
        for _ in 0..rng.random_range(1..3) {
            let text = &mut texts[rng.random_range(0..2)];
            let at = rng.random_range(0..text.len());
            // Keeping the punctuation mostly keeps the YAML valid, so that later stages are reached.
            let alike = words.iter().filter(|word| word.chars().last() == text[at].chars().last());
            let pool: Vec<&str> = if seed % 4 == 0 { words.clone() } else { alike.copied().collect() };
            text[at] = pool.choose(&mut rng).unwrap_or(&"");
        }
        let source = source(&texts[0].concat(), &[("node.yaml", &texts[1].concat())]);
        match compile(&source) {
            Ok(_) => accepted += usize::from(outputs(&source).is_ok()),
            Err(error) => assert!(error.line.is_some(), "seed {seed}: {error}"),
        }
    }
    assert!(accepted > 20, "only {accepted} mutants reached evaluation");
}
