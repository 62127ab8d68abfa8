// What every shader begins with. WGSL leaves much to the GPU, so these functions give what the CPU
// gives: exact whole results, angles of any size, and the same treatment of NaN.

// The sizes travel in the buffer of the elements, so that there is one upload.
struct Data { count: u32, first: u32, width: u32, height: u32, words: array<u32> }
@group(0) @binding(0) var<storage, read_write> data: Data;

const SIGN = 0x80000000u;
const INFINITY = 0x7f800000u;
const NAN = 0x7fc00000u;

// As calls, these keep an infinity or a NaN from being refused when the shader is made.
fn late(a: f32) -> f32 { return a; }
fn with_bits(bits: u32) -> f32 { return bitcast<f32>(bits); }

// A float's size is its significand times 2 to the power of its exponent less 150.
fn magnitude(a: f32) -> u32 { return bitcast<u32>(a) & ~SIGN; }
fn exponent(a: f32) -> u32 { return max(magnitude(a) >> 23u, 1u); }
fn significand(a: f32) -> u32 { return magnitude(a) - ((exponent(a) - 1u) << 23u); }

// A driver may assume that floats are never NaN, so this asks the bits.
fn is_nan(a: f32) -> bool { return magnitude(a) > INFINITY; }
fn ordered(a: f32, b: f32) -> bool { return !(is_nan(a) | is_nan(b)); }
fn least(a: f32, b: f32) -> f32 { return select(select(a, b, is_nan(a)), min(a, b), ordered(a, b)); }
fn greatest(a: f32, b: f32) -> f32 { return select(select(a, b, is_nan(a)), max(a, b), ordered(a, b)); }

fn level(value: f32, white: f32) -> u32 { return u32(min(greatest(value, 0.0), 1.0) * white + 0.5); }

// WGSL's own rounds a half to even.
fn nearest(a: f32) -> f32 { return trunc(a) + select(0.0, sign(a), abs(a - trunc(a)) >= 0.5); }

// WGSL lets 6 / 3 fall short of 2, which `floor` would make 1. The same goes for the next three.
fn quotient(a: f32, b: f32) -> f32 {
    let halves = round(a / b * 2.0) * 0.5;
    return select(a / b, halves, b == trunc(b) && abs(a) < 8388608.0 && halves * b == a);
}

fn root(a: f32) -> f32 {
    let whole = round(sqrt(a));
    return select(sqrt(a), whole, a < 16777216.0 && whole * whole == a);
}

fn common_log(a: f32) -> f32 {
    let rough = log(a) * 0.4342944819;
    let decade = power(10.0, round(rough));
    return select(rough, round(rough), abs(a / decade - 1.0) < 2e-7);
}

// WGSL's own also has no power of a base that is not positive.
fn power(a: f32, b: f32) -> f32 {
    if magnitude(b) == 0u || bitcast<u32>(a) == bitcast<u32>(1.0f) { return 1.0; }
    if !ordered(a, b) { return with_bits(NAN); }
    let is_whole = b == trunc(b);
    if is_whole && abs(b) <= 256.0 {
        var product = 1.0;
        var square = a;
        for (var rest = u32(abs(b)); rest != 0u; rest >>= 1u) {
            if (rest & 1u) != 0u { product *= square; }
            square *= square;
        }
        return select(product, 1.0 / product, b < 0.0);
    }
    if a < 0.0 && !is_whole && magnitude(a) != INFINITY { return with_bits(NAN); }
    var size = pow(abs(a), b);
    if b == 0.5 { size = root(abs(a)); }
    if a == -1.0 { size = 1.0; }
    if a == 0.0 || magnitude(a) == INFINITY {
        size = with_bits(select(0u, INFINITY, (a == 0.0) == (b < 0.0)));
    }
    let is_odd = is_whole && b * 0.5 != trunc(b * 0.5);
    return with_bits(bitcast<u32>(size) | select(0u, bitcast<u32>(a) & SIGN, is_odd));
}

// WGSL's own goes by the rounded quotient. This is long division of the significands, and exact.
fn remainder(a: f32, b: f32) -> f32 {
    if magnitude(a) >= INFINITY || magnitude(b) == 0u || is_nan(b) { return with_bits(NAN); }
    if magnitude(a) < magnitude(b) { return a; }
    var rest = significand(a) % significand(b);
    for (var places = exponent(a) - exponent(b); places != 0u; places -= min(places, 8u)) {
        rest = (rest << min(places, 8u)) % significand(b);
    }
    let shift = min(countLeadingZeros(rest) - 8u, exponent(b) - 1u);
    let bits = ((exponent(b) - 1u - shift) << 23u) + (rest << shift);
    return with_bits(select(bits, 0u, rest == 0u) | (bitcast<u32>(a) & SIGN));
}

// 32 bits of 2/π, from the bit `first` on. Bit 32 is the first after the point.
fn two_by_pi(first: u32) -> u32 {
    var words = array(
        0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u, 0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu,
    );
    let shift = first & 31u;
    return (words[first >> 5u] << shift) | ((words[(first >> 5u) + 1u] >> 1u) >> (31u - shift));
}

// The upper half of a product of 64 bits.
fn carry(a: u32, b: u32) -> u32 {
    let first = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    let second = (a & 0xffffu) * (b >> 16u) + (first & 0xffffu);
    return (a >> 16u) * (b >> 16u) + (first >> 16u) + (second >> 16u);
}

// The sine and the cosine. WGSL's own may be off by 5e-4 within ±π, and by anything beyond.
fn sine_cosine(a: f32) -> vec2<f32> {
    if magnitude(a) >= INFINITY { return vec2(with_bits(NAN)); }
    var angle = abs(a);
    var quarters = 0u;
    if angle > 0.785 {
        // Payne and Hanek's reduction: the bits of 2/π before `first` only add whole turns.
        let first = exponent(a) - 120u;
        let digits = significand(a);
        let middle = two_by_pi(first + 32u);
        let low = digits * middle + carry(digits, two_by_pi(first + 64u));
        let high = digits * two_by_pi(first) + carry(digits, middle) + u32(low < digits * middle);
        quarters = (high + (1u << 29u)) >> 30u;
        let rest = f32(bitcast<i32>(high - (quarters << 30u))) + f32(low) * 0x1p-32f;
        angle = rest * (1.5707963267948966 * 0x1p-30);
    }
    // Taylor's series, which within ±π/4 are as exact as a float.
    let s = angle * angle;
    var both = vec2(
        angle + angle * s * (-1.0 / 6 + s * (1.0 / 120 + s * (-1.0 / 5040 + s * (1.0 / 362880)))),
        1.0 + s * (-0.5 + s * (1.0 / 24 + s * (-1.0 / 720 + s * (1.0 / 40320)))),
    );
    if (quarters & 1u) != 0u { both = vec2(both.y, -both.x); }
    if (quarters & 2u) != 0u { both = -both; }
    return vec2(select(both.x, -both.x, a < 0.0), both.y);
}

fn tangent(a: f32) -> f32 {
    let both = sine_cosine(a);
    return both.x / both.y;
}
