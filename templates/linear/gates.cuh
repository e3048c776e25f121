// How gate and up are combined.
#pragma once

__device__ __forceinline__ float times_sigmoid(float value, float argument) {
    return value / (1.0f + expf(-argument));
}

// The clamps let a NaN through.
template <Activation Kind>
struct Gate {
    float alpha, limit, up_shift;

    __device__ __forceinline__ float operator()(float gate, float up) const {
        if (Kind == Activation::clamped_silu) {
            gate = gate > limit ? limit : gate;
            up = up > limit ? limit : up < -limit ? -limit : up;
            return times_sigmoid(gate, alpha * gate) * (up + up_shift);
        }
        if (Kind == Activation::gelu_tanh) {
            // (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel for negative z.
            return times_sigmoid(gate, 1.5957691216f * (gate + 0.044715f * gate * gate * gate)) * up;
        }
        return times_sigmoid(gate, gate) * up;
    }
};
