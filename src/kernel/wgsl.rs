//! Steps as a compute shader. It holds numbers and fixed words, and no text from a script.

use std::fmt::Write;

use super::payload::Depth;
use super::steps::{Input, Step, Steps};
use crate::script::ir::{Arithmetic, Comparison, Function};

pub(super) const WORKGROUP: usize = 256;

const PRELUDE: &str = include_str!("prelude.wgsl");

pub(super) fn shader(steps: &Steps, depth: Depth) -> String {
    let (words, white) = (depth.words(), depth.white());
    let mut text = format!(
        "{PRELUDE}
@compute @workgroup_size({WORKGROUP})
fn main(@builtin(global_invocation_id) id: vec3<u32>) {{
    if id.x >= data.count {{ return; }}
    let at = id.x * {words}u;
    let index = data.first + id.x;
"
    );
    for (slot, step) in steps.all.iter().enumerate() {
        let value = expression(*step, steps.is_of_pixels(), depth);
        let _ = writeln!(text, "    let v{slot} = {value};");
    }
    for (channel, result) in steps.results.iter().enumerate() {
        let (word, shift) = depth.place(channel);
        let value = match steps.is_of_pixels() {
            true => format!("level(v{result}, {white}f) << {shift}u"),
            false => format!("bitcast<u32>(v{result})"),
        };
        let assign = if shift == 0 { "=" } else { "|=" };
        let _ = writeln!(text, "    data.words[at + {word}u] {assign} {value};");
    }
    text + "}\n"
}

fn expression(step: Step, is_of_pixels: bool, depth: Depth) -> String {
    let (white, level) = (depth.white(), depth.level());
    match step {
        Step::Input(Input::Channel(channel)) if is_of_pixels => {
            let (word, shift) = depth.place(channel);
            format!("f32((data.words[at + {word}u] >> {shift}u) & {white}u) * {level:?}f")
        }
        Step::Input(Input::Channel(_)) => "bitcast<f32>(data.words[at])".into(),
        Step::Input(Input::X) => "f32(index % data.width)".into(),
        Step::Input(Input::Y) => "f32(index / data.width)".into(),
        Step::Input(Input::Width) => "f32(data.width)".into(),
        Step::Input(Input::Height) => "f32(data.height)".into(),
        Step::Constant(value) => format!("late({value:?}f)"),
        Step::Select(condition, a, b) => format!("select(v{b}, v{a}, v{condition} != 0.0)"),
        Step::Quantize(a) => format!("f32(level(v{a}, {white}f)) * {level:?}f"),
        Step::Arithmetic(Arithmetic::Divide, a, b) => format!("quotient(v{a}, v{b})"),
        Step::Arithmetic(Arithmetic::Remainder, a, b) => format!("remainder(v{a}, v{b})"),
        Step::Arithmetic(Arithmetic::Power, a, b) => format!("power(v{a}, v{b})"),
        Step::Arithmetic(operator, a, b) => format!("v{a} {} v{b}", operator.spelling()),
        Step::Compare(Comparison::Unequal, a, b) => {
            format!("f32(!ordered(v{a}, v{b}) | (v{a} != v{b}))")
        }
        Step::Compare(how, a, b) => {
            format!("f32(ordered(v{a}, v{b}) & ((v{a}) {} (v{b})))", how.spelling())
        }
        Step::Call(function, a, b) => match function {
            Function::Min => format!("least(v{a}, v{b})"),
            Function::Max => format!("greatest(v{a}, v{b})"),
            Function::ToFloat => format!("v{a}"),
            Function::ToInt => format!("trunc(v{a})"),
            Function::Ceiling => format!("ceil(v{a})"),
            Function::Round => format!("nearest(v{a})"),
            Function::Sqrt => format!("root(v{a})"),
            Function::Ln => format!("log(v{a})"),
            Function::Log => format!("common_log(v{a})"),
            Function::Sin => format!("sine_cosine(v{a}).x"),
            Function::Cos => format!("sine_cosine(v{a}).y"),
            Function::Tan => format!("tangent(v{a})"),
            _ => format!("{}(v{a})", function.spelling()),
        },
    }
}
