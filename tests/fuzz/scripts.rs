//! Scripts and kernels.

use fastrand::Rng;
use teejoin::config::PipelineFile;
use teejoin::kernel::{Device, Kernel};
use teejoin::media::{Array, Image};
use teejoin::optimize::Optimizer;

use crate::harness::fuzz;
use crate::mutate::Mutator;
use crate::pipelines::{REGISTRY, generate, shown};

const RHAI: &str = "r r.n r.value r.red state let· if· else· return· in· fn· const· loop this self \
    true () ( ) [ ] { } #{ ` ${ ; , . ?. ?? ! - + * / % ** == < += && || .. // /* */ 'c' \"é\" \"{}\" \
    #\" 0x 1_0 1. \\u{0} \\x00 .len() .abs() min( .remove(\"n\") |x| -r.n (r.n) r.n+ {r.n}";

const CONDITIONS: [&str; 3] = [
    r#"r.n >= 1000 && r.text in ["é", "b"] || !(r.x < -1.5)"#,
    r#"(r.get("note") ?? "none").to_upper().starts_with("A") // why"#,
    "let half = r.n / 2;\nif half > 1 { true } else { r.text.len() == half }",
];
const UPDATES: [&str; 5] = [
    "r.n += 1;\nr.unread = r.x ** 2.0;\nr.text = `${r.n} é ${r.text.trim()}`;",
    r#"r = #{ n: r.n % 7, "a b": [r.x, ()], text: r.text.sub_string(1, 2) };"#,
    "let a = r.x.abs(); /* größe */\nif a > 1.0 { r.n = a.to_int(); return; } else { r.n = -1; }",
    r#"r.to = r.remove("text"); r.user.name = r["x"].to_string(); r.n = parse_int("1");"#,
    "fn twice(n) { n * 2 }\nfor i in 0..3 { r.n += twice(i); }\nr.l = [1].map(|v| v + 1);",
];
const KERNELS: [&str; 3] = [
    "r.value = 20 * log(max(r.value, 1e-6)) + r.index % 2;",
    "let gain = 1.5 - r.y / r.height;\nr.red *= gain; r.alpha = round(r.grey ** 2);",
    "let a = r.value;\nif a > 0 && !(r.length == 3) { a = sqrt(a); } else { return; }\nr.value = a;",
];

/// The optimiser can merge `it` with the stage after it, and remove what it writes.
const AROUND: &str = "
version: 1
stages:
  read: { type: read_csv, path: in.csv, columns: [n, x, text], types: { n: int, x: float } }
  it:
    inputs: [read]
  next:
    inputs: [it]
  pick: { type: select, inputs: [next], fields: [n, text] }
  end: { type: write_jsonl, inputs: [pick], path: '-' }";

async fn compile(kind: &str, setting: &str, script: &[u8], next: &str) -> bool {
    let mut file = PipelineFile::parse("script.yaml", AROUND).unwrap();
    for (stage, script) in [("it", &*String::from_utf8_lossy(script)), ("next", next)] {
        file.set(&["stages", stage, "type"], kind).unwrap();
        file.set(&["stages", stage, setting], script).unwrap();
    }
    let is_valid = shown(REGISTRY.check(&file).await).is_some();
    if is_valid {
        generate(&Optimizer::new(&REGISTRY).optimize(&file).await.unwrap()).unwrap();
    }
    is_valid
}

#[test]
fn a_damaged_condition_is_refused_or_becomes_a_program() {
    fuzz(100, &Mutator::new(CONDITIONS, RHAI), async |input: &[u8], _: &mut Rng| {
        compile("filter", "when", input, "r.n > 0").await
    });
}

#[test]
fn a_damaged_script_is_refused_or_becomes_a_program() {
    fuzz(100, &Mutator::new(UPDATES, RHAI), async |input: &[u8], rng: &mut Rng| {
        compile(if rng.u8(..4) == 0 { "scan" } else { "map" }, "script", input, "r.n *= 2;").await
    });
}

#[test]
fn a_damaged_kernel_is_refused_or_runs() {
    fuzz(200, &Mutator::new(KERNELS, RHAI), async |input: &[u8], _: &mut Rng| {
        let script = String::from_utf8_lossy(input);
        let on_arrays = Kernel::<Array>::new(&script).map(|kernel| {
            let array = Array::from(vec![0.0, -1.5, f32::MAX]);
            assert_eq!(kernel.then(&kernel).run(&array, &Device::cpu()).shape(), [3]);
            assert!(!kernel.wgsl().is_empty());
        });
        let on_images = Kernel::<Image>::new(&script).map(|kernel| {
            let image = Image::new(2, 1, 1, vec![0, 255]).unwrap();
            assert_eq!(kernel.run(&image, &Device::cpu()).width(), 2);
            assert!(!kernel.wgsl().is_empty());
        });
        on_arrays.or(on_images).map_err(|error| assert!(!error.to_string().is_empty())).is_ok()
    });
}
