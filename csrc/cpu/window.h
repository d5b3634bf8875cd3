// Where a tile's taps lie in a batch of images. Stride, padding, dilation and memory format end here.
#pragma once

#include "copy.h"

namespace volterra::cpu::VOLTERRA_VARIANT {

// The tile has a row for each tap of each channel, channel by channel.
class Window {
 public:
  Window(const Images& images, Axis y, Axis x, Arena& arena)
      : images_(images),
        y_(y),
        x_(x),
        taps_(y.kernel * x.kernel),
        pixel_step_(images.column * x.stride),
        pieces_(arena.take<Piece>(int64_t{taps_} * (kTilePixels / x.output() + 2))),
        ends_(arena.take<Piece*>(taps_)) {}

  // An output image is its own only tap.
  static Window over_output(const Images& images, const Problem& problem, Arena& arena) {
    return {images, {problem.y.output(), 1, 1, 0, 1}, {problem.x.output(), 1, 1, 0, 1}, arena};
  }

  // Lists the pieces once, for all channels.
  void move_to(Range pixels) {
    const int height = y_.output(), width = x_.output(), count = static_cast<int>(pixels.size());
    const int64_t first_image = pixels.begin / width / height;
    const int first_row = pixels.begin / width % height, first_column = pixels.begin % width;
    padded_pixels_ = round_up(count, kLanes);
    Piece* end = pieces_;
    for (int tap = 0; tap < taps_; ++tap) {
      const Piece* const begin = end;
      const int64_t dy = tap / x_.kernel * y_.dilation - y_.padding;
      const int64_t dx = tap % x_.kernel * x_.dilation - x_.padding;
      const Range inside{ceil_div(std::max<int64_t>(-dx, 0), x_.stride),
                         ceil_div(std::max<int64_t>(x_.size - dx, 0), x_.stride)};
      int64_t image = first_image, row = first_row;
      // `origin` is the place in the tile of this output row's column 0.
      for (int64_t origin = -first_column; origin < count; origin += width) {
        const Range columns = overlap(overlap(inside, {0, width}), {-origin, count - origin});
        const int64_t y = row * y_.stride + dy, x = columns.begin * x_.stride + dx;
        if (y >= 0 && y < y_.size && columns.size() > 0) {
          const Piece piece{image * images_.image + y * images_.row + x * images_.column,
                            static_cast<int>(origin + columns.begin), static_cast<int>(columns.size())};
          if (end > begin && continues(end[-1], piece)) {
            end[-1].pixels += piece.pixels;
          } else {
            *end++ = piece;
          }
        }
        if (++row == height) row = 0, ++image;
      }
      ends_[tap] = end;
    }
  }

  // Padding, and the lanes after the tile's last pixel, read as zeros.
  void read(Range channels, Real* rows) const {
    const Piece* piece = pieces_;
    for (int tap = 0; tap < taps_; ++tap, rows += kPitch) {
      int filled = 0;
      for (; piece < ends_[tap]; ++piece) {
        clear(rows, channels, filled, piece->place);
        read_run(run(*piece, channels, rows));
        filled = piece->place + round_up(piece->pixels, kLanes);
      }
      clear(rows, channels, filled, padded_pixels_);
    }
  }

  template <Write kWrite>
  void write(Range channels, Real* rows) const {
    const Piece* piece = pieces_;
    for (int tap = 0; tap < taps_; ++tap, rows += kPitch) {
      for (; piece < ends_[tap]; ++piece) write_run<kWrite>(run(*piece, channels, rows));
    }
  }

 private:
  // Neighbouring pixels of the tile whose values of one tap are evenly spaced in channel 0.
  struct Piece {
    int64_t offset;
    int place, pixels;
  };

  bool continues(const Piece& last, const Piece& next) const {
    return last.place + last.pixels == next.place && last.offset + last.pixels * pixel_step_ == next.offset;
  }

  Run run(const Piece& piece, Range channels, Real* rows) const {
    return {static_cast<Real*>(images_.data) + channels.begin * images_.channel + piece.offset,
            images_.channel,
            pixel_step_,
            rows + piece.place,
            int64_t{taps_} * kPitch,
            static_cast<int>(channels.size()),
            piece.pixels};
  }

  void clear(Real* rows, Range channels, int begin, int end) const {
    for (int place = begin; place < end; place += kLanes) {
      for (int64_t channel = 0; channel < channels.size(); ++channel) {
        store(rows + channel * taps_ * kPitch + place, Vector{});
      }
    }
  }

  const Images images_;
  const Axis y_, x_;
  const int taps_;
  const int64_t pixel_step_;
  Piece* const pieces_;
  Piece** const ends_;  // of each tap's pieces
  int padded_pixels_ = 0;
};

}  // namespace volterra::cpu::VOLTERRA_VARIANT
