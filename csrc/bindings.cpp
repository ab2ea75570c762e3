// The Python module. Pointers and streams arrive as integers, so it links no libtorch and outlasts torch upgrades.
#include <pybind11/pybind11.h>

#include <tuple>

#include "api.h"

#ifndef GNNKERNELS_DEVICE_TYPE
#define GNNKERNELS_DEVICE_TYPE "cuda"
#endif

namespace py = pybind11;
using namespace gnnkernels;

namespace {

using Address = uintptr_t;
using FeaturesArg = std::tuple<Dtype, uint32_t, uint32_t, int>;
using WinnersArg = std::tuple<Address, Address, Address>;
using RowsArg = std::tuple<int, Address, Address, Address, Address, Address, Address, Address, int64_t, int64_t,
                           int64_t, uint32_t>;
using GatArg = std::tuple<FeaturesArg, RowsArg, Address, Address, Address, Address, Address, double, uint32_t, double>;
using QueueArg = std::tuple<int, Address>;

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

Indices indices(Address address, int itemsize) { return {static_cast<uint32_t*>(pointer(address)), itemsize / 4u}; }

Features unpack(const FeaturesArg& arg) {
  const auto [dtype, width, heads, max_vector] = arg;
  return {dtype, width, heads, max_vector};
}

Rows unpack(const RowsArg& arg) {
  const auto [size, ptr, col, edge, hub_row, first_piece, piece_row, piece_begin, rows, hubs, pieces, piece_size] = arg;
  return {indices(ptr, size), indices(col, size), indices(edge, size), indices(hub_row, size),
          indices(first_piece, size), indices(piece_row, size), indices(piece_begin, size),
          rows, hubs, pieces, piece_size};
}

Winners unpack(const WinnersArg& arg) {
  const auto [x, weight, best] = arg;
  return {pointer(x), pointer(weight), pointer(best)};
}

GatJob unpack(const GatArg& arg) {
  const auto [features, rows, value, source, target, extra, seed, slope, drop_below, kept_scale] = arg;
  return {unpack(features), unpack(rows), pointer(value), pointer(source), pointer(target), pointer(extra),
          static_cast<int64_t*>(pointer(seed)), slope, drop_below, kept_scale};
}

Queue unpack(const QueueArg& arg) { return {std::get<0>(arg), pointer(std::get<1>(arg))}; }

}  // namespace

PYBIND11_MODULE(_C, m) {
  m.attr("device_type") = GNNKERNELS_DEVICE_TYPE;

  py::enum_<Dtype>(m, "Dtype")
      .value("float32", Dtype::float32)
      .value("float64", Dtype::float64)
      .value("bfloat16", Dtype::bfloat16)
      .value("float16", Dtype::float16)
      .value("int64", Dtype::int64)
      .value("int32", Dtype::int32)
      .value("int16", Dtype::int16)
      .value("int8", Dtype::int8)
      .value("uint8", Dtype::uint8);
  py::enum_<Mode>(m, "Mode")
      .value("sum", Mode::sum)
      .value("mean", Mode::mean)
      .value("max", Mode::max)
      .value("min", Mode::min)
      .value("mul", Mode::mul)
      .value("mul_nonzero", Mode::mul_nonzero)
      .value("zeros", Mode::zeros)
      .value("squares", Mode::squares)
      .value("exps", Mode::exps)
      .value("share", Mode::share)
      .value("won", Mode::won)
      .value("won_transposed", Mode::won_transposed);
  py::enum_<EdgeOp>(m, "EdgeOp").value("add", EdgeOp::add).value("sub", EdgeOp::sub).value("mul", EdgeOp::mul);

  m.def("probe", &probe);

  m.def("reduce_rows", [](Mode mode, FeaturesArg features, RowsArg rows, Address x, Address weight, WinnersArg winners,
                          Address center, Address partial, Address out, bool out_is_wide, QueueArg queue) {
    reduce_rows(mode,
                {unpack(features), unpack(rows), pointer(x), pointer(weight), unpack(winners), pointer(center),
                 pointer(partial), pointer(out), out_is_wide},
                unpack(queue));
  });

  m.def("gat", [](GatArg job, Address out, Address peak, Address total, QueueArg queue) {
    gat(unpack(job), {pointer(out), pointer(peak), pointer(total)}, unpack(queue));
  });

  m.def("gat_backward", [](GatArg job, Address grad, Address log_total, Address delta, Address value, Address source,
                           Address inner, QueueArg queue) {
    gat_backward(unpack(job),
                 {pointer(grad), pointer(log_total), pointer(delta), pointer(value), pointer(source), pointer(inner)},
                 unpack(queue));
  });

  m.def("dot_edges", [](FeaturesArg features, int itemsize, Address source, Address target, Address edge,
                        int64_t num_edges, Address x_src, Address x_dst, WinnersArg winners, Address out,
                        QueueArg queue) {
    dot_edges({unpack(features), indices(source, itemsize), indices(target, itemsize), indices(edge, itemsize),
               num_edges, pointer(x_src), pointer(x_dst), unpack(winners), pointer(out)},
              unpack(queue));
  });

  m.def("map_edges", [](EdgeOp op, FeaturesArg features, int itemsize, Address source, Address target,
                        int64_t num_edges, Address x_src, Address x_dst, Address out, QueueArg queue) {
    map_edges(op,
              {unpack(features), indices(source, itemsize), indices(target, itemsize), {}, num_edges, pointer(x_src),
               pointer(x_dst), {}, pointer(out)},
              unpack(queue));
  });
}
