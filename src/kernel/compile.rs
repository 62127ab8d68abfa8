//! From a script's tree to steps. Both branches of an `if` are worked out, and one is selected.

use super::steps::{Input, Slot, Step, Steps, Written};
use crate::record::Value;
use crate::script::ir::{Arithmetic, Comparison, Expr, Function, Program, Statement};

const MOST_STEPS: usize = 4096;
const CHANNELS: [&str; 4] = ["red", "green", "blue", "alpha"];
/// Those of Rec. 709.
const LUMA: [f32; 3] = [0.2126, 0.7152, 0.0722];

#[derive(Clone, Copy, PartialEq)]
struct Typed {
    slot: Slot,
    is_bool: bool,
}

/// The channels, and then the local variables.
type Variables = Vec<Option<Typed>>;

struct Compiler<'a> {
    program: &'a Program,
    channels: usize,
    steps: Vec<Step>,
    written: Written,
}

pub(super) fn compile(program: &Program, is_image: bool) -> Result<Steps, String> {
    let channels = if is_image { CHANNELS.len() } else { 1 };
    let mut compiler =
        Compiler { program, channels, steps: Vec::new(), written: Written::default() };
    // Each of these inputs has its channel as its slot.
    let inputs =
        (0..channels).map(|channel| Some(compiler.number(Step::Input(Input::Channel(channel)))));
    let mut variables: Variables = inputs.chain(program.locals.iter().map(|_| None)).collect();
    compiler.block(&program.body, &mut variables)?;
    let results = variables[..channels].iter().flatten().map(|result| match result.slot {
        slot if is_image && slot >= channels => compiler.add(Step::Quantize(slot)),
        slot => slot,
    });
    let results = results.collect();
    if compiler.steps.len() > MOST_STEPS {
        return Err(format!("a kernel has at most {MOST_STEPS} steps"));
    }
    Ok(Steps { all: compiler.steps, results, written: compiler.written })
}

impl Compiler<'_> {
    fn add(&mut self, step: Step) -> Slot {
        self.steps.iter().take(MOST_STEPS).position(|known| *known == step).unwrap_or_else(|| {
            self.steps.push(step);
            self.steps.len() - 1
        })
    }

    fn number(&mut self, step: Step) -> Typed {
        Typed { slot: self.add(step), is_bool: false }
    }

    fn bool(&mut self, step: Step) -> Typed {
        Typed { slot: self.add(step), is_bool: true }
    }

    fn block(&mut self, statements: &[Statement], variables: &mut Variables) -> Result<(), String> {
        for statement in statements {
            match statement {
                Statement::Let(local, value) => {
                    variables[self.channels + local] = Some(self.expr(value, variables)?)
                }
                Statement::Set(place, value) if place.parents.is_empty() => {
                    let slot = self.typed(value, false, variables)?;
                    let channels = self.written_by(&self.program.keys[place.key.0])?;
                    variables[channels].fill(Some(Typed { slot, is_bool: false }));
                }
                Statement::If(condition, then, otherwise) => {
                    let (condition, mut other) =
                        (self.typed(condition, true, variables)?, variables.clone());
                    self.block(then, variables)?;
                    self.block(otherwise, &mut other)?;
                    for (a, b) in variables.iter_mut().zip(other) {
                        *a = a.zip(b).map(|(a, b)| self.select(condition, a, b)).transpose()?;
                    }
                }
                _ => return Err("a kernel can only set its fields, and cannot `return`".into()),
            }
        }
        Ok(())
    }

    fn written_by(&mut self, name: &str) -> Result<std::ops::Range<usize>, String> {
        match (self.channels, name, CHANNELS.iter().position(|known| *known == name)) {
            (1, "value", _) => Ok(0..1),
            (1, ..) => Err(format!("`r.{name}` cannot be set; `r.value` can")),
            (_, "grey", _) => Ok(0..3),
            (_, _, Some(channel)) => {
                *if name == "alpha" { &mut self.written.alpha } else { &mut self.written.color } =
                    true;
                Ok(channel..channel + 1)
            }
            _ => Err(format!(
                "`r.{name}` cannot be set; `red`, `green`, `blue`, `alpha` and `grey` can"
            )),
        }
    }

    fn field(&mut self, name: &str, variables: &Variables) -> Result<Typed, String> {
        let channel = |channel: usize| variables[channel].ok_or_else(String::new);
        let input = match (self.channels == 1, name) {
            (true, "value") => return channel(0),
            (true, "index") | (false, "x") => Input::X,
            (true, "length") | (false, "width") => Input::Width,
            (true, _) => {
                return Err(format!(
                    "an element has no `{name}`; it has `value`, `index` and `length`"
                ));
            }
            (_, "y") => Input::Y,
            (_, "height") => Input::Height,
            (_, "grey") => {
                let mut sum = self.add(Step::Constant(0.0));
                for (index, weight) in LUMA.into_iter().enumerate() {
                    let weight = self.add(Step::Constant(weight));
                    let part = self.add(Step::Arithmetic(
                        Arithmetic::Multiply,
                        channel(index)?.slot,
                        weight,
                    ));
                    sum = self.add(Step::Arithmetic(Arithmetic::Add, sum, part));
                }
                return Ok(Typed { slot: sum, is_bool: false });
            }
            _ => {
                let known =
                    "`red`, `green`, `blue`, `alpha`, `grey`, `x`, `y`, `width` and `height`";
                let index = CHANNELS.iter().position(|known| *known == name);
                return channel(
                    index.ok_or_else(|| format!("a pixel has no `{name}`; it has {known}"))?,
                );
            }
        };
        Ok(self.number(Step::Input(input)))
    }

    fn select(&mut self, condition: Slot, a: Typed, b: Typed) -> Result<Typed, String> {
        match a.is_bool == b.is_bool {
            false => Err("one branch of an `if` gives a number, and the other a bool".into()),
            true if a == b => Ok(a),
            true => Ok(Typed { slot: self.add(Step::Select(condition, a.slot, b.slot)), ..a }),
        }
    }

    fn typed(&mut self, expr: &Expr, is_bool: bool, variables: &Variables) -> Result<Slot, String> {
        match self.expr(expr, variables)? {
            found if found.is_bool == is_bool => Ok(found.slot),
            _ if is_bool => Err("a number stands where a condition is needed".into()),
            _ => Err("a bool stands where a number is needed".into()),
        }
    }

    fn expr(&mut self, expr: &Expr, variables: &Variables) -> Result<Typed, String> {
        let (zero, unfit) =
            (Step::Constant(0.0), || "a kernel has only numbers and bools".to_owned());
        Ok(match expr {
            Expr::Constant(Value::Bool(bool)) => self.bool(Step::Constant(f32::from(*bool))),
            Expr::Constant(value) => match value.as_float().ok_or_else(unfit)? as f32 {
                number if number.is_finite() => self.number(Step::Constant(number)),
                _ => return Err("a number is too large for a 32-bit float".into()),
            },
            Expr::Local(local) => variables[self.channels + local].ok_or_else(unfit)?,
            Expr::Field(_, key) => self.field(&self.program.keys[key.0], variables)?,
            Expr::Arithmetic(operator, sides) => {
                let (a, b) = (
                    self.typed(&sides[0], false, variables)?,
                    self.typed(&sides[1], false, variables)?,
                );
                self.number(Step::Arithmetic(*operator, a, b))
            }
            Expr::Compare(how, sides) => {
                let a = self.expr(&sides[0], variables)?;
                let b = self.typed(&sides[1], a.is_bool, variables)?;
                self.bool(Step::Compare(*how, a.slot, b))
            }
            Expr::Not(operand) => {
                let (operand, zero) = (self.typed(operand, true, variables)?, self.add(zero));
                self.bool(Step::Compare(Comparison::Equal, operand, zero))
            }
            Expr::All(operands) | Expr::Any(operands) => {
                let is_all = matches!(expr, Expr::All(_));
                let (function, mut result) = (
                    if is_all { Function::Min } else { Function::Max },
                    self.bool(Step::Constant(f32::from(is_all))),
                );
                for operand in operands {
                    let operand = self.typed(operand, true, variables)?;
                    result = self.bool(Step::Call(function, result.slot, operand));
                }
                result
            }
            Expr::If(parts) => {
                let condition = self.typed(&parts[0], true, variables)?;
                let (a, b) = (self.expr(&parts[1], variables)?, self.expr(&parts[2], variables)?);
                self.select(condition, a, b)?
            }
            Expr::Call(function, arguments) => self.call(*function, arguments, variables)?,
            _ => return Err(unfit()),
        })
    }

    fn call(
        &mut self,
        function: Function,
        arguments: &[Expr],
        variables: &Variables,
    ) -> Result<Typed, String> {
        use Function as F;
        let name = function.spelling();
        let (a, b) = match (function, arguments) {
            (F::Min | F::Max, [a, b]) => {
                (self.typed(a, false, variables)?, self.typed(b, false, variables)?)
            }
            (
                F::Negate | F::Abs | F::Floor | F::Ceiling | F::Round | F::ToInt | F::ToFloat,
                [a],
            )
            | (F::Sqrt | F::Exp | F::Ln | F::Log | F::Sin | F::Cos | F::Tan, [a]) => {
                self.typed(a, false, variables).map(|a| (a, a))?
            }
            _ => {
                return Err(format!(
                    "a kernel has no function `{name}` with {} arguments",
                    arguments.len()
                ));
            }
        };
        Ok(self.number(Step::Call(function, a, b)))
    }
}
