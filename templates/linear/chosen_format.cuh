// The type of the format that a spec's fields name. `Variant` holds a format's own options.
#pragma once
#include "packed.cuh"

template <int Kind> struct ScaleType { using type = float; };
template <> struct ScaleType<0> { using type = Bf16; };
template <> struct ScaleType<1> { using type = F16; };

template <WeightFormat Kind, class Input, int Bits, int Group, int Variant>
struct Chosen;

template <class Input, int Bits, int Group, int Variant>
struct Chosen<WeightFormat::mxfp4, Input, Bits, Group, Variant> {
    using Format = Mxfp4<Input, Variant == 0>;
};

template <class Input, int Bits, int Group, int Variant>
struct Chosen<WeightFormat::nvfp4, Input, Bits, Group, Variant> {
    using Format = Nvfp4<Input>;
};

template <class Input, int Bits, int Group, int Variant>
struct Chosen<WeightFormat::fp8, Input, Bits, Group, Variant> {
    using Format = Fp8<Input, Variant ? Group : 0, Variant == 1>;
};

template <class Input, int Bits, int Group, int Variant>
struct Chosen<WeightFormat::integers, Input, Bits, Group, Variant> {
    using Format = Integers<Input, Bits, Group, typename ScaleType<Variant % 4>::type, Variant / 4 == 1, Variant / 4 == 2>;
};

// How such weights are staged.
template <WeightFormat Kind, class Input, class Tile, class Rows, int Bits, int Group, int Variant>
struct StagingOf {
    using type = Prepared<typename Chosen<Kind, Input, Bits, Group, Variant>::Format, Input, Tile, Rows>;
};

template <class Input, class Tile, class Rows, int Bits, int Group, int Variant>
struct StagingOf<WeightFormat::row_major, Input, Tile, Rows, Bits, Group, Variant> {
    using type = RowMajor<typename ScaleType<Variant % 4>::type, Tile, Rows, Variant / 4>;
};

template <class Input, class Tile, class Rows, int Bits, int Group, int Variant>
struct StagingOf<WeightFormat::column_major, Input, Tile, Rows, Bits, Group, Variant> {
    using type = ColumnMajor<typename ScaleType<Variant % 4>::type, Tile, Rows, Variant / 4>;
};

template <class Input, class Tile, class Rows, int Bits, int Group, int Variant>
struct StagingOf<WeightFormat::packed, Input, Tile, Rows, Bits, Group, Variant> {
    using type = PackedRows<Input, Tile, Rows>;
};
