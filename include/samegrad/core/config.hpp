// Function markers shared by host and device code.
#pragma once

#include "samegrad/core/strict_math.hpp"

/// Marks a function that both back ends may call: a scalar function or an optimizer's update rule.
#ifdef __CUDACC__
#define SG_HOST_DEVICE __host__ __device__
#pragma nv_diag_suppress 1675  // "#pragma GCC unroll" is for the host compiler
// A call from such a function to host code. nvcc would only warn, and leave out all of the kernel that leads to it. It
// goes by the setting at the place of the call, so this must hold for the rest of the file.
#pragma nv_diag_error 20011, 20013, 20014, 20015
#else
#define SG_HOST_DEVICE
#endif

// Before an `SG_HOST_DEVICE` template that the host also uses on types of its own.
#ifdef __CUDACC__
#define SG_DETAIL_ANY_CALLEE _Pragma("nv_exec_check_disable")
#else
#define SG_DETAIL_ANY_CALLEE
#endif

// A fused kernel is only fast if every level of its expression ends up in one loop body.
#ifdef __OPTIMIZE__
#define SG_DETAIL_INLINE __attribute__((always_inline)) inline
#else
#define SG_DETAIL_INLINE inline
#endif

// Keeps shared machinery out of its many callers, which is most of what makes the library quick to compile.
#define SG_DETAIL_OUTLINE __attribute__((noinline))
// The same for code that only runs on the way to an error. g++ compiles for size whatever leads to a call of it, so on
// any other path it would slow the user's own function.
#define SG_DETAIL_COLD __attribute__((noinline, cold))

// In place of `inline`, on a function that is not a template and that `samegrad::compiled` holds. Without that library
// it is made a template, so that a program pays nothing for one that it does not call. With it, the body is for the
// library alone: `gnu_inline` has the compiler emit no code for it, and g++ does not even analyse one that is at -O0.
#ifdef __clang__
#pragma clang diagnostic ignored "-Wgnu-inline-cpp-without-extern"
#define SG_DETAIL_DEFINED_ELSEWHERE __attribute__((gnu_inline, noinline)) inline
#else
#define SG_DETAIL_DEFINED_ELSEWHERE __attribute__((gnu_inline, optimize("O0"))) inline
#endif
#define SG_DETAIL_DEFINED_HERE __attribute__((noinline, used)) inline

#if defined(SG_DETAIL_BUILDING_CORE)
#define SG_DETAIL_COMPILED SG_DETAIL_DEFINED_HERE
#elif defined(SG_COMPILED) && !defined(__CUDACC__)
#define SG_DETAIL_COMPILED SG_DETAIL_DEFINED_ELSEWHERE
#else
#define SG_DETAIL_COMPILED \
  template <class = void>  \
  SG_DETAIL_OUTLINE
#endif
#define SG_DETAIL_COMPILED_COLD SG_DETAIL_COMPILED __attribute__((cold))

// The same for `samegrad/io.hpp`, which the library holds only if its dependencies are found.
#if defined(SG_DETAIL_BUILDING_IO)
#define SG_DETAIL_COMPILED_IO SG_DETAIL_DEFINED_HERE
#elif defined(SG_COMPILED_IO) && !defined(__CUDACC__)
#define SG_DETAIL_COMPILED_IO SG_DETAIL_DEFINED_ELSEWHERE
#else
#define SG_DETAIL_COMPILED_IO SG_DETAIL_OUTLINE inline
#endif

// A compiler may fuse a * b + c into one rounding where the processor can, and so give other bits. Every function in
// which a product meets a sum is therefore `UNFUSED`, or is inlined into one; a `KERNEL` inlines all that it calls.
// clang decides as it parses, so there the setting must hold for the rest of the file, with users' scalar functions.
#if defined(__CUDA_ARCH__)
#define SG_DETAIL_UNFUSED SG_DETAIL_OUTLINE  // and nvcc is given --fmad=false
#elif defined(__clang__)
#pragma clang fp contract(off)
#define SG_DETAIL_UNFUSED SG_DETAIL_OUTLINE
#else
#define SG_DETAIL_UNFUSED __attribute__((noinline, optimize("fp-contract=off")))
#endif
#define SG_DETAIL_UNFUSED_KERNEL SG_DETAIL_UNFUSED __attribute__((flatten))

// With no flags, kernels still return AVX vectors, but only from functions that are inlined. g++ would warn of that at
// the end of the file.
#if (defined(__x86_64__) && !defined(__AVX__) && !defined(__CUDACC__)) || defined(SG_DETAIL_GENERIC_VECTORS)
#pragma GCC diagnostic ignored "-Wpsabi"
#endif

// On whatever holds state of the process, so that shared libraries built with -fvisibility=hidden have just one.
#define SG_DETAIL_SHARED __attribute__((visibility("default")))

// Before a loop whose loads a GPU thread should have in flight together.
#ifdef __CUDA_ARCH__
#define SG_DETAIL_GPU_UNROLL _Pragma("unroll 16")
#else
#define SG_DETAIL_GPU_UNROLL
#endif

#ifdef __CUDACC__
// Round code that calls a user's functions. If they lack `SG_HOST_DEVICE`, nvcc would only warn, and drop the kernel.
#define SG_DETAIL_BEGIN_CALLING_USER _Pragma("nv_diagnostic push") _Pragma("nv_diag_error 20011, 20013, 20014, 20015")
#define SG_DETAIL_END_CALLING_USER _Pragma("nv_diagnostic pop")
// nvcc takes the reference that an assignment returns for a discarded value.
#define SG_DETAIL_NODISCARD_ASSIGNABLE
#else
#define SG_DETAIL_BEGIN_CALLING_USER
#define SG_DETAIL_END_CALLING_USER
#define SG_DETAIL_NODISCARD_ASSIGNABLE [[nodiscard]]
#endif
