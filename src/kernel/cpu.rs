//! Runs steps on the CPU. Each works on many elements at once, in a loop that vectorises.

use super::payload::{Depth, Size};
use super::steps::{Input, Step, Steps};
use crate::script::ir::{Arithmetic, Comparison, Function};

const LANES: usize = 128;

type Lanes = [f32; LANES];

/// `first` is the index of the first of `words` in its payload.
pub(super) fn run(steps: &Steps, words: &mut [u32], first: usize, size: Size) {
    let mut slots = vec![[0.0; LANES]; if words.is_empty() { 0 } else { steps.all.len() }];
    let depth = size.depth;
    let firsts = (first / depth.words()..).step_by(LANES);
    for (words, first) in words.chunks_mut(LANES * depth.words()).zip(firsts) {
        for (slot, step) in steps.all.iter().enumerate() {
            let (earlier, rest) = slots.split_at_mut(slot);
            match *step {
                Step::Input(Input::Channel(channel)) => {
                    unpack(steps, channel, depth, words, &mut rest[0])
                }
                Step::Input(input) => locate(input, first, size, &mut rest[0]),
                Step::Quantize(a) => {
                    rest[0] = earlier[a].map(|value| level(value, depth) as f32 * depth.level());
                }
                step => work(step, earlier, &mut rest[0]),
            }
        }
        if let [result] = steps.results[..] {
            words.iter_mut().zip(&slots[result]).for_each(|(word, value)| *word = value.to_bits());
            continue;
        }
        words.fill(0);
        for (channel, &result) in steps.results.iter().enumerate() {
            let (word, shift) = depth.place(channel);
            let add = |word: &mut u32, &value: &f32| *word |= level(value, depth) << shift;
            // Each arm has a fixed stride, so that it vectorises.
            match depth {
                Depth::Eight => {
                    words.iter_mut().zip(&slots[result]).for_each(|(to, it)| add(to, it))
                }
                Depth::Sixteen => {
                    let pixels = words.as_chunks_mut::<2>().0.iter_mut();
                    pixels.zip(&slots[result]).for_each(|(to, it)| add(&mut to[word], it));
                }
            }
        }
    }
}

/// NaN is black.
#[inline]
fn level(value: f32, depth: Depth) -> u32 {
    (value.clamp(0.0, 1.0) * depth.white() as f32 + 0.5) as u32
}

fn unpack(steps: &Steps, channel: usize, depth: Depth, words: &[u32], out: &mut Lanes) {
    let ((word, shift), out) = (depth.place(channel), out.iter_mut());
    let value = |word: u32| f32::from(((word >> shift) & depth.white()) as u16) * depth.level();
    match depth {
        _ if !steps.is_of_pixels() => {
            out.zip(words).for_each(|(out, it)| *out = f32::from_bits(*it))
        }
        Depth::Eight => out.zip(words).for_each(|(out, it)| *out = value(*it)),
        Depth::Sixteen => {
            out.zip(words.as_chunks::<2>().0).for_each(|(out, it)| *out = value(it[word]))
        }
    }
}

fn locate(input: Input, first: usize, Size { width, height, .. }: Size, out: &mut Lanes) {
    let (mut x, mut y) = (first % width, first / width);
    for out in out {
        *out = match input {
            Input::X => x,
            Input::Y => y,
            Input::Width => width,
            _ => height,
        } as f32;
        (x, y) = if x + 1 == width { (0, y + 1) } else { (x + 1, y) };
    }
}

fn work(step: Step, slots: &[Lanes], out: &mut Lanes) {
    macro_rules! each {
        ($a:ident $(, $more:ident)* => $value:expr) => {
            for (lane, out) in out.iter_mut().enumerate() {
                let $a = slots[$a][lane];
                $(let $more = slots[$more][lane];)*
                *out = $value;
            }
        };
    }
    match step {
        Step::Input(_) | Step::Quantize(_) => {}
        Step::Constant(value) => out.fill(value),
        Step::Select(condition, a, b) => {
            each!(condition, a, b => if condition != 0.0 { a } else { b })
        }
        Step::Arithmetic(operator, a, b) => match operator {
            Arithmetic::Add => each!(a, b => a + b),
            Arithmetic::Subtract => each!(a, b => a - b),
            Arithmetic::Multiply => each!(a, b => a * b),
            Arithmetic::Divide => each!(a, b => a / b),
            Arithmetic::Remainder => each!(a, b => a % b),
            Arithmetic::Power => each!(a, b => if b == 2.0 { a * a } else { a.powf(b) }),
        },
        Step::Compare(how, a, b) => match how {
            Comparison::Equal => each!(a, b => f32::from(a == b)),
            Comparison::Unequal => each!(a, b => f32::from(a != b)),
            Comparison::Less => each!(a, b => f32::from(a < b)),
            Comparison::AtMost => each!(a, b => f32::from(a <= b)),
            Comparison::Greater => each!(a, b => f32::from(a > b)),
            Comparison::AtLeast => each!(a, b => f32::from(a >= b)),
        },
        Step::Call(function, a, b) => match function {
            Function::Min => each!(a, b => a.min(b)),
            Function::Max => each!(a, b => a.max(b)),
            Function::Negate => each!(a => -a),
            Function::Abs => each!(a => a.abs()),
            Function::Floor => each!(a => a.floor()),
            Function::Ceiling => each!(a => a.ceil()),
            Function::Round => each!(a => a.round()),
            Function::ToInt => each!(a => a.trunc()),
            Function::Sqrt => each!(a => a.sqrt()),
            Function::Exp => each!(a => a.exp()),
            Function::Ln => each!(a => a.ln()),
            Function::Log => each!(a => a.log10()),
            Function::Sin => each!(a => a.sin()),
            Function::Cos => each!(a => a.cos()),
            Function::Tan => each!(a => a.tan()),
            _ => *out = slots[a],
        },
    }
}
