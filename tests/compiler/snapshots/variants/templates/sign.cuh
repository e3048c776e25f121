#pragma once
// Signé.
constexpr float SIGN = mode == Mode::up ? 1 : -1;
