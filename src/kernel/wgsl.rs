//! Steps as a compute shader. It holds numbers and fixed words, and no text from a script.

use std::fmt::Write;

use super::cpu::LEVEL;
use super::steps::{Input, Step, Steps};
use crate::script::ir::{Arithmetic, Function};

pub(super) const WORKGROUP: usize = 256;

/// The sizes travel in the buffer of the elements, so that there is one upload.
const PRELUDE: &str = "\
struct Data { count: u32, first: u32, width: u32, height: u32, words: array<u32> }
@group(0) @binding(0) var<storage, read_write> data: Data;

fn level(value: f32) -> u32 { return u32(clamp(value, 0.0, 1.0) * 255.0 + 0.5); }

// WGSL's own rounds a half to even, and has no power of a base that is not positive.
fn nearest(a: f32) -> f32 { return trunc(a) + select(0.0, sign(a), abs(a - trunc(a)) >= 0.5); }
fn power(a: f32, b: f32) -> f32 {
    if b == 0.0 { return 1.0; }
    if b == 2.0 { return a * a; }
    if a == 0.0 && b > 0.0 { return 0.0; }
    if a < 0.0 && b == trunc(b) { return pow(-a, b) * (1.0 - 2.0 * abs(b % 2.0)); }
    return pow(a, b);
}

// It keeps a division by a constant zero from being refused when the shader is made.
fn late(a: f32) -> f32 { return a; }
";

pub(super) fn shader(steps: &Steps) -> String {
    let mut text = format!(
        "{PRELUDE}
@compute @workgroup_size({WORKGROUP})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
    if id.x >= data.count {{ return; }}
    let word = data.words[id.x];
    let index = data.first + id.x;
"
    );
    for (slot, step) in steps.all.iter().enumerate() {
        let _ = writeln!(text, "    let v{slot} = {};", expression(*step, steps.is_of_pixels()));
    }
    let result = match steps.results[..] {
        [r, g, b, a] => format!(
            "level(v{r}) | (level(v{g}) << 8u) | (level(v{b}) << 16u) | (level(v{a}) << 24u)"
        ),
        _ => format!("bitcast<u32>(v{})", steps.results[0]),
    };
    let _ = write!(text, "    data.words[id.x] = {result};\n}}\n");
    text
}

fn expression(step: Step, is_of_pixels: bool) -> String {
    match step {
        Step::Input(Input::Channel(channel)) if is_of_pixels => {
            format!("f32((word >> {}u) & 255u) * {LEVEL:?}f", 8 * channel)
        }
        Step::Input(Input::Channel(_)) => "bitcast<f32>(word)".into(),
        Step::Input(Input::X) => "f32(index % data.width)".into(),
        Step::Input(Input::Y) => "f32(index / data.width)".into(),
        Step::Input(Input::Width) => "f32(data.width)".into(),
        Step::Input(Input::Height) => "f32(data.height)".into(),
        Step::Constant(value) => format!("late({value:?}f)"),
        Step::Select(condition, a, b) => format!("select(v{b}, v{a}, v{condition} != 0.0)"),
        Step::Quantize(a) => format!("f32(level(v{a})) * {LEVEL:?}f"),
        Step::Arithmetic(Arithmetic::Power, a, b) => format!("power(v{a}, v{b})"),
        Step::Arithmetic(operator, a, b) => format!("v{a} {} v{b}", operator.spelling()),
        Step::Compare(how, a, b) => format!("f32((v{a}) {} (v{b}))", how.spelling()),
        Step::Call(function, a, b) => match function {
            Function::Min | Function::Max => format!("{}(v{a}, v{b})", function.spelling()),
            Function::ToFloat => format!("v{a}"),
            Function::ToInt => format!("trunc(v{a})"),
            Function::Ceiling => format!("ceil(v{a})"),
            Function::Round => format!("nearest(v{a})"),
            Function::Ln => format!("log(v{a})"),
            Function::Log => format!("log(v{a}) * {:?}f", std::f32::consts::LOG10_E),
            _ => format!("{}(v{a})", function.spelling()),
        },
    }
}
