#pragma once
using int8_t = signed char;
using uint8_t = unsigned char;
using int16_t = short;
using uint16_t = unsigned short;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = decltype((char*)0 - (char*)0);
using uint64_t = decltype(sizeof 0);
using intptr_t = int64_t;
using uintptr_t = uint64_t;
