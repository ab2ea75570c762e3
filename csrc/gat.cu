// Fused GAT. A group owns one head of a work item, and each lane N of its columns. A hub's pieces are stored after the
// real rows, and Python merges them.
#include <cmath>
#include <limits>

#include "launch.cuh"
#include "work_item.cuh"

namespace gnnkernels {
namespace {

// These kernels need more registers than the others, and twice as many for doubles.
template <typename T>
constexpr int kGatBlocks = sizeof(T) == 8 ? 2 : 3;

template <typename W>
constexpr W kLowest = std::numeric_limits<W>::lowest();

template <typename W>
__device__ W wide_at(const void* base, int64_t offset) {
  return __ldg(static_cast<const W*>(base) + offset);
}

template <typename W>
__device__ W leaky(W gate, W x, double slope) {
  return gate > 0 ? x : x * static_cast<W>(slope);
}

__device__ inline uint32_t mix(uint32_t bits) {
  bits = (bits ^ bits >> 16) * 0x7FEB352Du;
  bits = (bits ^ bits >> 15) * 0x846CA68Bu;
  return bits ^ bits >> 16;
}

// As dropout_mask in gnnkernels/backends/attention.py.
template <typename W>
__device__ W dropout_mask(const GatJob& job, uint32_t edge, uint32_t head) {
  if (!job.seed) return 1;
  const uint32_t bits = mix(mix(edge ^ __ldg(job.seed)) + head * 0x9E3779B9u + __ldg(job.seed + 1));
  return bits >> 8 >= job.drop_below ? static_cast<W>(job.kept_scale) : 0;
}

__host__ __device__ inline int64_t head_width(const GatJob& job) { return job.features.width / job.features.heads; }

struct HeadItem {
  WorkItem item;
  uint32_t head;
  int64_t own, slot;  // this head's place among the inputs of its row, and among the results
  bool in_range;

  __device__ HeadItem(Group group, const GatJob& job) {
    const int64_t heads = job.features.heads, number = group.item() / heads;
    item = locate(job.rows, number);
    if (!item.exists) item.length = 0;
    head = group.item() - number * heads;
    own = item.row * heads + head;
    slot = item.is_piece ? (job.rows.num_rows + number) * heads + head : own;
    in_range = number < job.rows.num_pieces + job.rows.num_rows;
  }
};

}  // namespace

// One pass with a running maximum, raised once for each batch of edges. Every lane works out the weights for itself,
// which costs less than sharing them.
template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kGatBlocks<T>) gat_kernel(Group group, GatJob job, GatOutputs outputs) {
  using W = Wide<T>;
  constexpr int kBatch = sizeof(W) == 8 ? 2 : 4;
  const HeadItem mine(group, job);
  if (!mine.in_range) return;
  const int64_t heads = job.features.heads, width = head_width(job);
  const W of_target = wide_at<W>(job.target, mine.own);

  group.for_my_columns<N>(width, [&](int64_t column) {
    W peak = kLowest<W>, total = 0, result[N] = {};
#pragma unroll 1
    for (int done = 0; done < mine.item.length; done += kBatch) {
      Pack<T, N> message[kBatch];
      W score[kBatch], raised = peak;
      uint32_t edge[kBatch];
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        const uint32_t entry = mine.item.entry(done + k);
        const int64_t there = at(job.rows.col, entry) * heads + mine.head;
        edge[k] = edge_of(job.rows.edge, entry);
        message[k] = load<T, N>(job.value, there * width + column);
        score[k] = wide_at<W>(job.source, there);
        if (job.extra) score[k] += wide_at<W>(job.extra, edge[k] * heads + mine.head);
      }
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        score[k] = leaky(score[k] + of_target, score[k] + of_target, job.slope);
        raised = score[k] > raised ? score[k] : raised;
      }
      const W shrink = exp(peak - raised);
      peak = raised;
      total *= shrink;
#pragma unroll
      for (int i = 0; i < N; ++i) result[i] *= shrink;
#pragma unroll
      for (int k = 0; k < kBatch; ++k) {
        if (done + k >= mine.item.length) break;
        const W weight = exp(score[k] - peak), kept = weight * dropout_mask<W>(job, edge[k], mine.head);
        total += weight;
#pragma unroll
        for (int i = 0; i < N; ++i) result[i] += kept * message[k][i];
      }
    }
    total = total < 1 ? 1 : total;  // below 1 only if no score was finite
    const W scale = 1 / total;
#pragma unroll
    for (int i = 0; i < N; ++i) result[i] *= scale;
    store<W>(outputs.out, mine.slot * width + column, result);
    if (column == 0) {
      static_cast<W*>(outputs.peak)[mine.slot] = peak;
      static_cast<W*>(outputs.total)[mine.slot] = total;
    }
  });
}

// Rows are sources. A head wider than the group takes one slab of the grid for each part. Only the first slab needs the
// dot products, and reads the other parts for them.
template <typename T, int N>
__global__ void __launch_bounds__(kThreads, kGatBlocks<T>)
    gat_backward_kernel(Group group, GatJob job, GatGradients gradients) {
  using W = Wide<T>;
  const HeadItem mine(group, job);
  if (!mine.item.exists) return;
  const int64_t heads = job.features.heads, width = head_width(job), step = group.lanes() * N;
  const int64_t column = blockIdx.y * step + group.lane() * N;
  const bool has_columns = column < width;
  const W of_source = wide_at<W>(job.source, mine.own);
  const auto message = has_columns ? load<T, N>(job.value, mine.own * width + column) : Pack<T, N>{};

  W d_value[N] = {}, d_source = 0;
  for (int done = 0; done < mine.item.length; ++done) {
    const uint32_t entry = mine.item.begin + done, edge = edge_of(job.rows.edge, entry);
    const int64_t there = at(job.rows.col, entry) * heads + mine.head, on_edge = edge * heads + mine.head;
    const auto upstream = has_columns ? load<W, N>(gradients.grad, there * width + column) : Pack<W, N>{};
    const W inner = of_source + (job.extra ? wide_at<W>(job.extra, on_edge) : 0) + wide_at<W>(job.target, there);
    const W weight = exp(leaky(inner, inner, job.slope) - wide_at<W>(gradients.log_total, there));
    const W kept = weight * dropout_mask<W>(job, edge, mine.head);
    W dot = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      d_value[i] += kept * upstream[i];
      dot += upstream[i] * message[i];
    }
    if (blockIdx.y > 0) continue;
    for (int64_t other = column + step; other < width; other += step) {
      const auto a = load<W, N>(gradients.grad, there * width + other);
      const auto b = load<T, N>(job.value, mine.own * width + other);
#pragma unroll
      for (int i = 0; i < N; ++i) dot += a[i] * b[i];
    }
    const W d_inner = leaky(inner, kept * group.sum(dot) - weight * wide_at<W>(gradients.delta, there), job.slope);
    d_source += d_inner;
    if (column == 0) static_cast<W*>(gradients.inner)[on_edge] = d_inner;
  }
  if (has_columns) store<W>(gradients.value, mine.slot * width + column, d_value);
  if (column == 0) static_cast<W*>(gradients.source)[mine.slot] = d_source;
}

namespace {

template <typename Results>
void launch_gat(const GatJob& job, const Results& results, Queue queue) {
  with_float_type(job.features.dtype, [&](auto type) {
    using T = typename decltype(type)::type;
    with_vector<T>(job.features.max_vector, [&](auto vector) {
      constexpr int N = decltype(vector)::value;
      const int64_t packs = head_width(job) / N, items = (job.rows.num_pieces + job.rows.num_rows) * job.features.heads;
      if constexpr (std::is_same_v<Results, GatOutputs>) {
        launch(gat_kernel<T, N>, queue, Group::covering(packs), items, packs, job, results);
      } else {
        launch(gat_backward_kernel<T, N>, queue, Group::covering(packs), items, packs, job, results);
      }
    });
  });
}

}  // namespace

void gat(const GatJob& job, const GatOutputs& outputs, Queue queue) { launch_gat(job, outputs, queue); }

void gat_backward(const GatJob& job, const GatGradients& gradients, Queue queue) { launch_gat(job, gradients, queue); }

}  // namespace gnnkernels
