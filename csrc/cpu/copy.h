// Moves a run of pixels, for several channels, between images and the rows of a tile. The loops prefetch
// the next channel, or the next square, since runs are too short for the processor to learn their pattern.
#pragma once

#include "storage.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

// Channel c of pixel p is `image[c * channel_step + p * pixel_step]` and `rows[c * row_step + p]`.
template <class Stored>
struct Run {
  Stored* image;
  int64_t channel_step, pixel_step;
  Real* rows;
  int64_t row_step;
  int channels, pixels;

  // With fewer channels, transposing a nearly empty square is slower than moving one value at a time.
  bool transposes() const { return channel_step == 1 && channels * 6 >= kLanes; }
};

enum class Write { assign, add };

template <Write kWrite, class Stored>
VOLTERRA_INLINE void write_lanes(Stored* to, Lanes lanes, Vector value) {
  store(to, lanes, kWrite == Write::add ? load(to, lanes) + value : value);
}

// Fills whole vectors of the rows, with zeros past the run's end.
template <class Stored>
VOLTERRA_INLINE void read_run(const Run<Stored> run) {
  const int whole = run.pixels / kLanes * kLanes;
  if (run.pixel_step == 1) {
    const Lanes rest = first_lanes(run.pixels - whole);
    for (int channel = 0; channel < run.channels; ++channel) {
      const Stored* from = run.image + channel * run.channel_step;
      Real* to = run.rows + channel * run.row_step;
      for (int pixel = 0; pixel < whole; pixel += kLanes) {
        store(to + pixel, load(from + pixel));
        __builtin_prefetch(from + pixel + run.channel_step);
      }
      if (whole < run.pixels) store(to + whole, load(from + whole, rest));
    }
  } else if (run.pixel_step == 2) {
    for (int pixel = 0; pixel < run.pixels; pixel += kLanes) {
      const int extent = 2 * (run.pixels - pixel) - 1;
      const Lanes low = first_lanes(extent), high = first_lanes(extent - kLanes);
      for (int channel = 0; channel < run.channels; ++channel) {
        const Stored* from = run.image + channel * run.channel_step + 2 * pixel;
        store(run.rows + channel * run.row_step + pixel,
              even_lanes(load(from, low), load(from + kLanes, high), EveryLane{}));
      }
    }
  } else if (run.transposes()) {
    for (int pixel = 0; pixel < run.pixels; pixel += kLanes) {
      for (int channel = 0; channel < run.channels; channel += kLanes) {
        const Lanes lanes = first_lanes(run.channels - channel);
        const Stored* from = run.image + pixel * run.pixel_step + channel;
        Real* to = run.rows + channel * run.row_step + pixel;
        Vector square[kLanes];
        VOLTERRA_UNROLL for (int i = 0; i < kLanes; ++i, from += run.pixel_step) {
          square[i] = i < run.pixels - pixel ? load(from, lanes) : Vector{};
          __builtin_prefetch(from + kLanes * run.pixel_step);
        }
        transpose(square);
        VOLTERRA_UNROLL for (int i = 0; i < kLanes; ++i, to += run.row_step) {
          if (i < run.channels - channel) store(to, square[i]);
        }
      }
    }
  } else {
    for (int channel = 0; channel < run.channels; ++channel) {
      const Stored* from = run.image + channel * run.channel_step;
      for (int pixel = 0; pixel < run.pixels; pixel += kLanes) {
        Stored values[kLanes] = {};
        for (int i = 0; i < std::min(kLanes, run.pixels - pixel); ++i, from += run.pixel_step) {
          values[i] = *from;
        }
        store(run.rows + channel * run.row_step + pixel, load(values));
      }
    }
  }
}

template <Write kWrite, class Stored>
VOLTERRA_INLINE void write_run(const Run<Stored> run) {
  if (run.pixel_step == 1) {
    const int whole = run.pixels / kLanes * kLanes;
    const Lanes rest = first_lanes(run.pixels - whole);
    for (int channel = 0; channel < run.channels; ++channel) {
      const Real* from = run.rows + channel * run.row_step;
      Stored* to = run.image + channel * run.channel_step;
      for (int pixel = 0; pixel < whole; pixel += kLanes) {
        store(to + pixel, kWrite == Write::add ? load(to + pixel) + load(from + pixel) : load(from + pixel));
        __builtin_prefetch(to + pixel + run.channel_step);
      }
      if (whole < run.pixels) write_lanes<kWrite>(to + whole, rest, load(from + whole));
    }
  } else if (run.pixel_step == 2) {
    for (int channel = 0; channel < run.channels; ++channel) {
      for (int pixel = 0; pixel < run.pixels; pixel += kLanes) {
        const int extent = 2 * (run.pixels - pixel);
        const Vector values = load(run.rows + channel * run.row_step + pixel);
        Stored* to = run.image + channel * run.channel_step + 2 * pixel;
        write_lanes<kWrite>(to, first_even_lanes(extent), spread<0>(values, EveryLane{}));
        write_lanes<kWrite>(to + kLanes, first_even_lanes(extent - kLanes), spread<1>(values, EveryLane{}));
      }
    }
  } else if (run.transposes()) {
    for (int pixel = 0; pixel < run.pixels; pixel += kLanes) {
      for (int channel = 0; channel < run.channels; channel += kLanes) {
        const Lanes lanes = first_lanes(run.channels - channel);
        const Real* from = run.rows + channel * run.row_step + pixel;
        Stored* const first = run.image + pixel * run.pixel_step + channel;
        Vector square[kLanes];
        VOLTERRA_UNROLL for (int i = 0; i < kLanes; ++i, from += run.row_step) {
          square[i] = i < run.channels - channel ? load(from) : Vector{};
        }
        transpose(square);
        // Every load comes first, since one that overlaps an earlier masked store has to wait for it.
        Stored* to = first;
        VOLTERRA_UNROLL for (int i = 0; i < kLanes; ++i, to += run.pixel_step) {
          if (kWrite == Write::add && i < run.pixels - pixel) square[i] += load(to, lanes);
        }
        to = first;
        VOLTERRA_UNROLL for (int i = 0; i < kLanes; ++i, to += run.pixel_step) {
          if (i < run.pixels - pixel) store(to, lanes, square[i]);
          __builtin_prefetch(to + kLanes * run.pixel_step);
        }
      }
    }
  } else {
    for (int channel = 0; channel < run.channels; ++channel) {
      Stored* to = run.image + channel * run.channel_step;
      for (int pixel = 0; pixel < run.pixels; pixel += kLanes) {
        Stored values[kLanes];
        store(values, load(run.rows + channel * run.row_step + pixel));
        for (int i = 0; i < std::min(kLanes, run.pixels - pixel); ++i, to += run.pixel_step) {
          if constexpr (kWrite == Write::add) values[i] += *to;
          *to = values[i];
        }
      }
    }
  }
}

}  // namespace volterra::cpu::VOLTERRA_VARIANT
