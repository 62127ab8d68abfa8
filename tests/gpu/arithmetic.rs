//! The functions of which WGSL promises less than the CPU gives.

use std::sync::LazyLock;

use teejoin::kernel::{Device, Kernel};
use teejoin::media::Array;

static GPU: LazyLock<Device> = LazyLock::new(crate::gpu);

/// Floats of every size, whole numbers, halves, and the special values.
fn floats() -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(3);
    let any = (0..4000).map(|_| f32::from_bits(rng.u32(..))).filter(|it| it.is_normal());
    let small = (-400..400).map(|n| n as f32 / 2.0);
    any.chain(small).chain([f32::MAX, f32::INFINITY, f32::NEG_INFINITY, f32::NAN]).collect()
}

/// `error` is the greatest difference, as a share of the CPU's result.
#[track_caller]
fn assert_agree(expression: &str, values: &[f32], error: f32) {
    let kernel = Kernel::new(&format!("r.value = {expression};")).unwrap();
    let [expected, found] =
        [&Device::cpu(), &GPU].map(|device| kernel.run(&Array::from(values.to_vec()), device));
    assert!(GPU.gpu_name().is_some(), "the GPU has failed, and the CPU has stood in");
    for ((x, a), b) in values.iter().zip(expected.values()).zip(found.values()) {
        // A GPU may flush the tiniest floats to zero.
        let is_near = a.is_finite() && (a - b).abs() <= (error * a.abs()).max(f32::MIN_POSITIVE);
        let agree = a == b || is_near || (a.is_nan() && b.is_nan());
        assert!(agree, "{expression} of {x:e} is {a:e}, not {b:e}");
    }
}

#[test]
#[ignore = "needs an adapter"]
fn a_remainder_is_exact() {
    for other in ["3", "-7", "0.1", "360", "1e-20", "1e30", "0"] {
        assert_agree(&format!("r.value % {other}"), &floats(), 0.0);
        assert_agree(&format!("{other} % r.value"), &floats(), 0.0);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn angles_of_any_size_agree_even_near_zeros_and_poles() {
    let quarters = (-2000..2000).map(|n| (f64::from(n) * std::f64::consts::FRAC_PI_4) as f32);
    let angles: Vec<_> = floats().into_iter().chain(quarters).collect();
    for function in ["sin", "cos", "tan"] {
        assert_agree(&format!("{function}(r.value)"), &angles, 1e-6);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn whole_results_are_exact() {
    let whole: Vec<_> = (-200..200).map(|n| n as f32).collect();
    for expression in [
        "floor(r.value / 7)",
        "round(r.value / 6)",
        "r.value ** 3",
        "sqrt(r.value * r.value)",
        "(r.value * r.value) ** 0.5",
        "(-1) ** (r.value * 7)",
        "2 ** (r.value % 100)",
        "floor(log(10 ** (r.value % 11)))",
    ] {
        assert_agree(expression, &whole, 0.0);
    }
}

#[test]
#[ignore = "needs an adapter"]
fn signs_halves_infinities_and_nan_are_treated_alike() {
    for expression in [
        "round(r.value)",
        "min(r.value, 1) + max(2, r.value)",
        "max(r.value, 1) + min(2, r.value)",
        "if r.value != r.value { 1 } else if !(r.value < 3) { 2 } else { 3 }",
        "r.value / 3",
        "1 / r.value",
        "sqrt(r.value)",
        "log(r.value)",
        "r.value ** 1.5",
        "r.value ** -3",
        "r.value ** -0.5",
        "(-1.01) ** r.value",
        "0 ** r.value",
        "1 ** r.value",
    ] {
        assert_agree(expression, &floats(), 1e-4);
    }
}
