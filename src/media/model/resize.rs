//! ONNX's `Resize` and `Upsample` as an operator of tract, whose own is wrong at the edges and
//! ignores attributes. What this one does not compute, it refuses when the model is loaded.
#![allow(clippy::disallowed_types, reason = "tract's `to_typed!` names std's map")]

use tract_onnx::model::{ParsingContext, optional_inputs};
use tract_onnx::pb::NodeProto;
use tract_onnx::tract_hir::internal::*;

use super::interpolation::{Axis, Coordinates, Interpolation, Mode, Rounding};

/// The last only matters to a mode that is refused.
const ATTRIBUTES: [&str; 9] = [
    "antialias",
    "axes",
    "coordinate_transformation_mode",
    "cubic_coeff_a",
    "exclude_outside",
    "keep_aspect_ratio_policy",
    "mode",
    "nearest_mode",
    "extrapolation_value",
];

#[derive(Clone, Debug)]
struct Resize {
    interpolation: Interpolation,
    axes: Option<Vec<i64>>,
    /// The inputs that may hold scales, which are floats, or sizes. One of them is not empty.
    targets: Vec<usize>,
}

pub(super) fn parse(
    context: &ParsingContext<'_>,
    node: &NodeProto,
) -> TractResult<(Box<dyn InferenceOp>, Vec<String>)> {
    let operator = &node.op_type;
    if let Some(unknown) = node.attribute.iter().find(|it| !ATTRIBUTES.contains(&&*it.name)) {
        bail!("the attribute `{}` of `{operator}` is not supported", unknown.name);
    }
    // These have no attributes for coordinates, and no input for a region.
    let is_early = context.onnx_operator_set_version < 11 || operator == "Upsample";
    let rounding = [
        ("round_prefer_floor", Rounding::HalfDown),
        ("round_prefer_ceil", Rounding::HalfUp),
        ("floor", Rounding::Down),
        ("ceil", Rounding::Up),
    ];
    let rounding = if is_early {
        Rounding::DownUnlessShrinking
    } else {
        choice(node, "nearest_mode", &rounding)?
    };
    let cubic = Mode::Cubic(node.get_attr_opt("cubic_coeff_a")?.unwrap_or(-0.75_f32).into());
    let modes = [("nearest", Mode::Nearest(rounding)), ("linear", Mode::Linear), ("cubic", cubic)];
    let coordinates = [
        ("half_pixel", Coordinates::HalfPixel),
        ("half_pixel_symmetric", Coordinates::HalfPixelSymmetric),
        ("pytorch_half_pixel", Coordinates::PytorchHalfPixel),
        ("tf_half_pixel_for_nn", Coordinates::TfHalfPixelForNn),
        ("align_corners", Coordinates::AlignCorners),
        ("asymmetric", Coordinates::Asymmetric),
    ];
    let coordinates = if is_early { &coordinates[5..] } else { &coordinates };
    choice(node, "keep_aspect_ratio_policy", &[("stretch", ())])?;
    let interpolation = Interpolation {
        mode: choice(node, "mode", &modes)?,
        coordinates: choice(node, "coordinate_transformation_mode", coordinates)?,
        antialias: node.get_attr_opt("antialias")?.unwrap_or(false),
        exclude_outside: node.get_attr_opt("exclude_outside")?.unwrap_or(false),
    };
    let targets = optional_inputs(node).skip(if is_early { 1 } else { 2 }).take(2).flatten();
    let (axes, targets) = (node.get_attr_opt_vec("axes")?, targets.collect());
    Ok((Box::new(Resize { interpolation, axes, targets }), Vec::new()))
}

/// The first of the choices is the default.
fn choice<T: Copy>(node: &NodeProto, attribute: &str, choices: &[(&str, T)]) -> TractResult<T> {
    let given = node.get_attr_opt(attribute)?.unwrap_or(choices[0].0);
    let found = choices.iter().find(|(name, _)| *name == given).map(|(_, choice)| *choice);
    found.with_context(|| format!("`{attribute}: {given}` of `{}` is not supported", node.op_type))
}

impl Resize {
    fn target<'t>(&self, input: impl Fn(usize) -> Option<&'t Tensor>) -> TractResult<&'t Tensor> {
        let target = self.targets.iter().filter_map(|&at| input(at)).find(|it| it.len() > 0);
        target.context("`Resize` needs scales or sizes that do not depend on the input's values")
    }

    /// The new length of each axis, and its scale if the model gives that.
    fn resized(&self, shape: &[TDim], target: &Tensor) -> TractResult<Vec<(TDim, Option<f32>)>> {
        let rank = shape.len() as i64;
        let axes = self.axes.clone().unwrap_or_else(|| (0..rank).collect());
        ensure!(
            axes.len() == target.len() && axes.iter().all(|axis| (-rank..rank).contains(axis)),
            "the scales or sizes of `Resize` do not fit its axes"
        );
        let axes = axes.into_iter().map(|axis| axis.rem_euclid(rank) as usize);
        let mut resized: Vec<_> = shape.iter().map(|length| (length.clone(), None)).collect();
        if !target.datum_type().is_float() {
            for (axis, size) in axes.zip(target.cast_to::<TDim>()?.as_slice::<TDim>()?) {
                resized[axis].0 = size.clone();
            }
            return Ok(resized);
        }
        for (axis, &scale) in axes.zip(target.cast_to::<f32>()?.as_slice::<f32>()?) {
            ensure!(scale > 0.0 && scale.is_finite(), "`Resize` cannot scale by {scale}");
            let length = match shape[axis].as_i64() {
                _ if scale.fract() == 0.0 => shape[axis].clone() * scale as i64,
                Some(length) => ((length as f32 * scale) as i64).into(),
                None => bail!("`Resize` by {scale} is not supported on an axis of no fixed length"),
            };
            resized[axis] = (length, Some(scale));
        }
        Ok(resized)
    }

    fn run(&self, inputs: &[TValue], symbols: &SymbolValues) -> TractResult<TVec<TValue>> {
        let mut shape = inputs[0].shape().to_vec();
        let lengths: Vec<_> = shape.iter().map(|length| length.to_dim()).collect();
        let resized = self.resized(&lengths, self.target(|at| Some(&*inputs[at]))?)?;
        let mut axes = Vec::new();
        for (at, (length, scale)) in resized.into_iter().enumerate() {
            let axis = Axis { from: shape[at], to: length.eval(symbols).to_usize()?, scale };
            ensure!(axis.from > 0 || axis.to == 0, "`Resize` cannot fill an empty axis");
            if axis.to != axis.from || scale.is_some_and(|scale| scale != 1.0) {
                axes.push((at, axis));
            }
        }
        // Shrinking first keeps what lies between within the size of the input or the output.
        axes.sort_by_key(|(_, axis)| axis.to > axis.from);
        let mut values = Cow::Borrowed(inputs[0].as_slice::<f32>()?);
        for (at, axis) in axes {
            let stride = shape[at + 1..].iter().product();
            values = self.interpolation.along(axis, stride, &values).into();
            shape[at] = axis.to;
        }
        Ok(tvec![Tensor::from_shape(&shape, &values)?.into_tvalue()])
    }
}

impl Op for Resize {
    fn name(&self) -> StaticName {
        "Resize".into()
    }

    fn as_typed(&self) -> Option<&dyn TypedOp> {
        Some(self)
    }
}

impl EvalOp for Resize {
    fn is_stateless(&self) -> bool {
        true
    }

    fn eval(&self, inputs: TVec<TValue>) -> TractResult<TVec<TValue>> {
        self.run(&inputs, &SymbolValues::default())
    }

    fn eval_with_session(
        &self,
        _: usize,
        session: &SessionState,
        inputs: TVec<TValue>,
    ) -> TractResult<TVec<TValue>> {
        self.run(&inputs, &session.resolved_symbols)
    }
}

impl InferenceRulesOp for Resize {
    fn rules<'r, 'p: 'r, 's: 'r>(
        &'s self,
        solver: &mut Solver<'r>,
        inputs: &'p [TensorProxy],
        outputs: &'p [TensorProxy],
    ) -> InferenceResult {
        check_output_arity(outputs, 1)?;
        solver.equals(&inputs[0].datum_type, &outputs[0].datum_type)?;
        solver.equals(&inputs[0].rank, &outputs[0].rank)?;
        for &at in &self.targets {
            solver.given_2(&inputs[0].shape, &inputs[at].value, move |solver, shape, target| {
                if target.len() > 0 {
                    for (axis, (length, _)) in
                        self.resized(&shape, &target)?.into_iter().enumerate()
                    {
                        solver.equals(&outputs[0].shape[axis], length)?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    as_op!();
    to_typed!();
}

impl TypedOp for Resize {
    fn output_facts(&self, inputs: &[&TypedFact]) -> TractResult<TVec<TypedFact>> {
        let kind = inputs[0].datum_type;
        ensure!(kind == DatumType::F32, "`Resize` is supported on 32-bit floats, not on {kind:?}");
        let target = self.target(|at| inputs[at].konst.as_deref())?;
        let lengths = self.resized(&inputs[0].shape, target)?.into_iter().map(|(length, _)| length);
        Ok(tvec![kind.fact(lengths.collect::<TVec<_>>())])
    }

    as_op!();
}
