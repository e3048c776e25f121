"""The part of C++'s standard library that a kernel can use, by header.

NVRTC has none of it. The runtime stands in for these names, and a build includes the header of each
one that an adopted kernel uses.
"""


def _names(text: str, *suffixes: str) -> tuple[str, ...]:
    return tuple(name + suffix for name in text.split() for suffix in ("", *suffixes))


FROM_CCCL = {
    "type_traits": (
        *_names(
            """
            alignment_of conjunction disjunction extent is_arithmetic is_array is_base_of is_class
            is_const is_constructible is_convertible is_copy_constructible is_default_constructible
            is_empty is_enum is_floating_point is_function is_fundamental is_integral is_invocable
            is_lvalue_reference is_null_pointer is_pointer is_reference is_rvalue_reference is_same
            is_scalar is_signed is_standard_layout is_trivial is_trivially_copyable
            is_trivially_destructible is_union is_unsigned is_void is_volatile negation rank
            is_aggregate is_assignable is_compound is_copy_assignable is_destructible is_final
            is_move_assignable is_move_constructible is_object is_pod is_trivially_constructible
            """,
            "_v",
        ),
        *_names(
            """
            add_const add_lvalue_reference add_pointer add_rvalue_reference aligned_storage
            common_type conditional decay enable_if invoke_result make_signed make_unsigned
            remove_all_extents remove_const remove_cv remove_extent remove_pointer remove_reference
            remove_volatile underlying_type add_cv add_volatile remove_cvref type_identity
            """,
            "_t",
        ),
        *_names("bool_constant false_type integral_constant true_type void_t"),
    ),
    "utility": _names(
        """
        as_const declval exchange index_sequence index_sequence_for integer_sequence
        make_index_sequence make_integer_sequence make_pair pair swap
        """
    ),
    "array": ("array",),
    "bit": _names(
        """
        bit_cast bit_ceil bit_floor bit_width countl_one countl_zero countr_one countr_zero
        has_single_bit popcount rotl rotr
        """
    ),
    "concepts": _names(
        """
        convertible_to derived_from floating_point integral invocable same_as signed_integral
        unsigned_integral
        """
    ),
    "complex": _names("arg complex conj imag polar real"),
    "functional": _names(
        """
        bit_and bit_or bit_xor divides equal_to greater greater_equal less less_equal logical_and
        logical_or minus multiplies negate not_equal_to plus
        """
    ),
    "numeric": _names("accumulate gcd iota lcm"),
    "optional": _names("make_optional nullopt nullopt_t optional"),
    "tuple": _names(
        "apply forward_as_tuple get ignore make_tuple tie tuple tuple_cat tuple_element_t "
        "tuple_size_v"
    ),
}
"""Those that NVIDIA's `cuda::std` has, in a header of the same name."""

MATH = _names(
    """
    acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs
    fdim floor fma fmax fmin fmod frexp hypot ilogb ldexp lgamma llrint llround log log10 log1p log2
    logb lrint lround modf nan nearbyint nextafter pow remainder rint round scalbn sin sinh sqrt tan
    tanh tgamma trunc
    """,
    "f",
) + _names("abs isfinite isinf isnan signbit")

INTEGERS = tuple(
    f"{sign}int{size}_t" for sign in ("", "u") for size in ("8", "16", "32", "64", "ptr", "max")
)

NAMES = FROM_CCCL | {
    "algorithm": _names("clamp copy fill lower_bound max min upper_bound"),
    "cmath": MATH,
    "cstddef": _names("nullptr_t ptrdiff_t size_t"),
    "cstdint": INTEGERS,
    "cstdio": ("printf",),
    "cstring": ("memcpy", "memset"),
    "initializer_list": _names("forward initializer_list move"),
    "limits": ("numeric_limits",),
}
"""All that `std::` may be followed by."""
