// The launches of each direction, chunk by chunk.
#pragma once

#include "fold_shares.cuh"
#include "forward.cuh"
#include "input_grad.cuh"
#include "weight_grad.cuh"

namespace volterra::cuda {

template <class Body>
void with_path(const Options& options, Body&& body) {
  options.wgmma ? body(Wgmma{}) : body(MmaSync{});
}

// The launches for one chunk of the batch.
template <class F>
struct Chunk {
  using Element = typename F::Element;
  const Problem& problem;
  const Options& options;
  char* workspace;
  void* stream;
  int64_t first_image;
  Layout layout;

  template <class T>
  T* at(size_t offset) const {
    return reinterpret_cast<T*>(workspace + offset);
  }

  Images part_of(Images tensor) const {
    tensor.data = static_cast<Element*>(tensor.data) + first_image * tensor.image;
    return tensor;
  }

  template <class Scheme>
  void forward(const ForwardPlan& plan, const Scheme& scheme, const ForwardTensors& tensors) const {
    const bool first = first_image == 0;
    const int padded_outputs = plan.group_panels * plan.width;
    const int listed = std::is_same_v<Scheme, Squares> ? scheme.jobs * Squares::kSlots : 0;
    if (F::kScaled) clear_async(at<int>(plan.peaks), layout.images * sizeof(int), stream);
    launch_jobs(
        stream,
        PackWeights<F, Scheme, true>(layout, scheme, plan.width, tensors.weight, at<char>(plan.weights),
                                     first),
        PackBias<F>{static_cast<const Element*>(tensors.bias), at<float>(plan.bias), layout.outputs,
                    padded_outputs, first ? layout.groups * padded_outputs : 0},
        ListSquares{layout, Squares(layout), at<SquareOffsets>(plan.squares), listed},
        PackTaps<F>(layout, part_of(tensors.input), at<Element>(plan.taps), at<int>(plan.peaks), true));

    const int tiles = ceil_div(layout.strips(), kWarps), panels = layout.groups * plan.group_panels;
    const Images output = part_of(tensors.output);
    const ForwardArgs<F> args{layout,
                              at<Element>(plan.taps),
                              at<int>(plan.peaks),
                              at<SquareOffsets>(plan.squares),
                              at<char>(plan.weights),
                              at<float>(plan.bias),
                              {output, has_aligned_octets(output, layout.outputs)},
                              panels,
                              plan.group_panels,
                              tiles * panels,
                              scheme.jobs,
                              ceil_div(slice_stages(problem, options), Scheme::kSlots / 8)};
    with_path(options, [&](auto path) {
      with_width(plan.width, [&](auto width) {
        constexpr int kWidth = decltype(width)::value;
        const int resident = options.multiprocessors * kResidentBlocks<F, kWidth>;
        launch(forward_kernel<F, decltype(path), Scheme, kWidth>, persistent_blocks(tiles, panels, resident),
               kThreads, ForwardRing<F, kWidth>::kBytes + (args.output.aligned ? 0 : kTurnBytes), stream,
               args);
      });
    });
  }

  template <class Scheme>
  void backward(const BackwardPlan& plan, const Scheme& scheme, const BackwardTensors& tensors) const {
    const bool wants_input = tensors.grad_input.data != nullptr;
    if (F::kScaled) clear_async(at<int>(plan.peak), sizeof(int), stream);
    launch_jobs(
        stream,
        PackWeights<F, Scheme, false>(layout, scheme, kInputGradWidth<Scheme>, tensors.weight,
                                      at<char>(plan.weights), wants_input && first_image == 0),
        PackTaps<F>(layout, part_of(tensors.input), at<Element>(plan.taps), at<int>(plan.peak), false),
        PackGradient<F>(layout, part_of(tensors.grad_output), at<char>(plan.gradient)));
    for (int image = 0; wants_input && image < layout.images; image += plan.window_images) {
      const Window window(layout, image, std::min(plan.window_images, layout.images - image));
      input_grad(plan, scheme, window, part_of(tensors.grad_input));
    }
    if (tensors.grad_weight || tensors.grad_bias) weight_grad(plan, tensors);
  }

  template <class Scheme>
  void input_grad(const BackwardPlan& plan, const Scheme& scheme, const Window& window,
                  const Images& grad_input) const {
    const int tiles = ceil_div(window.strips, kWarps), jobs = layout.groups * scheme.jobs;
    const InputGradArgs<F, Scheme> args{layout,
                                        window,
                                        scheme,
                                        at<Element>(plan.taps),
                                        at<char>(plan.gradient),
                                        at<char>(plan.weights),
                                        at<Element>(plan.scratch),
                                        jobs,
                                        scheme.jobs,
                                        tiles * jobs,
                                        ceil_div(layout.outputs, 32),
                                        slice_stages(problem, options),
                                        0};
    with_path(options, [&](auto path) {
      launch(input_grad_kernel<F, decltype(path), Scheme>,
             persistent_blocks(tiles, jobs, options.multiprocessors), kThreads,
             InputGradRing<F, Scheme>::kBytes, stream, args);
    });
    launch_jobs(stream, FoldShares<F>(layout, window, args.shares, grad_input));
  }

  void weight_grad(const BackwardPlan& plan, const BackwardTensors& tensors) const {
    const WeightGradArgs<F> args{layout,
                                 plan.squares,
                                 at<Element>(plan.taps),
                                 at<int>(plan.peak),
                                 at<char>(plan.gradient),
                                 at<SquareSums>(plan.scratch),
                                 ceil_div(plan.squares.count, kTileSquares),
                                 ceil_div(layout.outputs, plan.width),
                                 layout.groups,
                                 std::min(plan.splits, layout.strips()),
                                 slice_stages(problem, options)};
    with_path(options, [&](auto path) {
      with_width(plan.width, [&](auto width) {
        constexpr int kWidth = decltype(width)::value;
        launch(weight_grad_kernel<F, decltype(path), kWidth>,
               args.splits * args.groups * args.output_tiles * args.square_tiles, kThreads,
               WeightGradRing<F, kWidth>::kBytes, stream, args);
      });
    });

    int ways = 1;
    while (ways < 16 && 16 * ways <= args.splits) ways *= 2;
    const int count = problem.out_channels * plan.squares.count;
    launch_jobs(stream, SumSplits<F>{plan.squares, args.partial, at<SquareSums>(plan.carry),
                                     static_cast<Element*>(tensors.grad_weight),
                                     static_cast<Element*>(tensors.grad_bias), first_image == 0,
                                     first_image + layout.images == problem.batch, plan.squares.count, ways,
                                     layout.inputs, args.splits, count, round_up(count * ways, 32)});
  }
};

template <class F, class Body>
void for_each_chunk(const Problem& problem, const Options& options, int images, char* workspace, void* stream,
                    Body&& body) {
  for (int64_t first = 0; first < problem.batch; first += images) {
    const Layout layout(problem, static_cast<int>(std::min<int64_t>(images, problem.batch - first)));
    body(Chunk<F>{problem, options, workspace, stream, first, layout});
  }
}

template <Dtype kDtype>
void Passes<kDtype>::run(const Problem& problem, const Options& options, const ForwardTensors& tensors,
                         char* workspace, void* stream) {
  const ForwardPlan plan(problem, options);
  for_each_chunk<FormatOf<kDtype>>(problem, options, plan.chunk.images, workspace, stream, [&](auto chunk) {
    with_forward_scheme(chunk.layout, [&](auto scheme) { chunk.forward(plan, scheme, tensors); });
  });
}

template <Dtype kDtype>
void Passes<kDtype>::run(const Problem& problem, const Options& options, const BackwardTensors& tensors,
                         char* workspace, void* stream) {
  const BackwardPlan plan(problem, options, wanted_by(tensors));
  for_each_chunk<FormatOf<kDtype>>(problem, options, plan.chunk.images, workspace, stream, [&](auto chunk) {
    with_input_grad_scheme(chunk.layout, [&](auto scheme) { chunk.backward(plan, scheme, tensors); });
  });
}

}  // namespace volterra::cuda
