// Masks at the frame's size, as COCO's RLE and as polygons, worked out on the CPU from their edges
// and not pixel by pixel. trtsurgeon/pipeline/frame_masks.py declares the same structs.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "frames/frames.h"

namespace trtsurgeon::frames {

struct FrameMasks {
  Window const* windows;
  int64_t const* starts;  // of each window's words
  uint32_t const* words;
  int count;
  int left, top, right, bottom;  // the pixels of a mask that cover the frame
  int height, width;             // of the frame
};

// Lists, each behind its length. They hold until the thread's next call.
struct Lists {
  int64_t const* numbers;
  int64_t size;
};

namespace {

using Numbers = std::vector<int64_t>;

// One mask, which is empty outside the frame.
class Mask {
 public:
  Mask(FrameMasks const& all, int index)
      : window(all.windows[index]),
        top(std::clamp(window.top, all.top, all.bottom)),
        bottom(std::clamp(window.bottom, all.top, all.bottom)),
        all_(all),
        words_(all.words + all.starts[index]) {}

  uint32_t word(int row, int column) const {
    if (row < top || row >= bottom || column < window.left || column >= window.right) return 0;
    return words_[int64_t{row - window.top} * (window.right - window.left) + column - window.left];
  }

  bool at(int x, int y) const {
    return x >= all_.left && x < all_.right && (word(y, x / kWordBits) >> x % kWordBits & 1);
  }

  Window const window;
  int const top, bottom;

 private:
  FrameMasks const& all_;
  uint32_t const* words_;
};

// A mask is resized bilinearly, and holds the pixels that come out above a half. Down a column of
// the frame it then begins and ends where it does in the nearest column of the network's mask. The
// second nearest only moves such an edge, by up to half a pixel.
class Resizer {
 public:
  explicit Resizer(FrameMasks const& all) : all_(all), columns_(all.width) {
    double const step = static_cast<double>(all.right - all.left) / all.width;
    for (int x = 0; x < all.width; ++x) {
      double const centre =
          std::clamp<double>((x + 0.5) * step + all.left - 0.5, all.left, all.right - 1);
      int const nearest = static_cast<int>(centre + 0.5);
      double const weight = std::abs(centre - nearest);
      columns_[x] = {nearest, nearest + (centre < nearest ? -1 : 1), weight / (2 - 2 * weight)};
    }
  }

  // Where it begins and ends in turn, counting the frame's pixels down its columns.
  Numbers const& edges(Mask const& mask) {
    double const gain = static_cast<double>(all_.height) / (all_.bottom - all_.top);
    edges_.clear();
    for (int x = 0, word = -1; x < all_.width; ++x) {
      auto const [nearest, second, lean] = columns_[x];
      if (nearest / kWordBits != word) findChanges(mask, word = nearest / kWordBits);
      int sign = 1;
      for (int const row : changes_[nearest % kWordBits]) {
        sign = -sign;
        // It moves down if both pixels beside it are like the one above it, and up if neither is.
        bool const moves = lean > 0 && row > all_.top && row < all_.bottom;
        int const way = moves ? (mask.at(second, row - 1) + mask.at(second, row) - 1) * sign : 0;
        auto const y = static_cast<int64_t>((row - all_.top + way * lean) * gain + 0.5);
        toggle(int64_t{x} * all_.height + y);
      }
    }
    return edges_;
  }

 private:
  struct Column {
    int nearest, second;
    double lean;  // how far the second moves an edge
  };

  // For each column of this word, the rows that differ from the one above.
  void findChanges(Mask const& mask, int word) {
    for (auto& rows : changes_) rows.clear();
    if (word < mask.window.left || word >= mask.window.right) return;
    for (int row = mask.top; row <= mask.bottom; ++row) {
      for (uint32_t bits = mask.word(row, word) ^ mask.word(row - 1, word); bits; bits &= bits - 1)
        changes_[std::countr_zero(bits)].push_back(row);
    }
  }

  // Two edges at one place are none, as where a run goes on in the next column.
  void toggle(int64_t place) {
    if (!edges_.empty() && edges_.back() == place) return edges_.pop_back();
    edges_.push_back(place);
  }

  FrameMasks const& all_;
  std::vector<Column> columns_;
  std::array<std::vector<int>, kWordBits> changes_;
  Numbers edges_;
};

// COCO writes each run's length, from the fourth on less that of the run before the last. A letter
// has five bits of that, and a sixth if more follow.
void appendRle(Numbers const& edges, int64_t pixels, std::string& text) {
  int64_t lengths[2] = {};
  for (int64_t run = 0, start = 0; start < pixels; ++run) {
    int64_t const end = run < std::ssize(edges) ? edges[run] : pixels;
    int64_t const earlier = std::exchange(lengths[run % 2], end - start);
    int64_t rest = end - start - (run > 2 ? earlier : 0);
    for (; rest < -16 || rest >= 16; rest >>= 5) text += static_cast<char>('0' + (rest & 31) + 32);
    text += static_cast<char>('0' + (rest & 31));
    start = end;
  }
}

struct Point {
  int x, y;

  Point operator-(Point other) const { return {x - other.x, y - other.y}; }
  bool operator==(Point const&) const = default;
};

// The middles of the pixels' sides along an outline, in half pixels.
using Ring = std::vector<Point>;

// Walks from the top side of a pixel, with the mask on its right. Pixels that touch only at a
// corner are apart. `passTop` is told of each top side on the way. A hole gives no points.
Ring trace(Mask const& mask, Point const first, auto passTop) {
  Ring ring;
  int x = first.x, y = first.y, dx = 1, dy = 0, rightTurns = 0;
  do {
    if (dx == 1) passTop(x, y);
    ring.push_back({2 * x + 1 + dy, 2 * y + 1 - dx});
    if (!mask.at(x + dx, y + dy)) {
      dx = -std::exchange(dy, dx), ++rightTurns;
      continue;
    }
    x += dx, y += dy;
    if (mask.at(x + dy, y - dx)) {
      dx = std::exchange(dy, -dx), --rightTurns;
      x += dx, y += dy;
    }
  } while (Point{x, y} != first || dx != 1);
  return rightTurns > 0 ? ring : Ring{};
}

// x and y in turn, from `origin`.
Numbers cornersOf(Ring const& ring, Point origin) {
  Numbers corners;
  Point before = ring[ring.size() - 2], point = ring.back();
  for (Point const after : ring) {
    if (point - before != after - point) {
      corners.insert(corners.end(), {point.x - origin.x, point.y - origin.y});
    }
    before = std::exchange(point, after);
  }
  return corners;
}

// Round each separate part, the longest first.
std::vector<Ring> outlines(Mask const& mask) {
  int64_t const words = mask.window.right - mask.window.left;
  std::vector<uint32_t> passed(words * std::max(mask.bottom - mask.top, 0));
  auto const passedAt = [&](int row, int word) -> uint32_t& {
    return passed[(row - mask.top) * words + word - mask.window.left];
  };
  auto const passTop = [&](int x, int y) { passedAt(y, x / kWordBits) |= 1u << x % kWordBits; };
  std::vector<Ring> rings;
  for (int row = mask.top; row < mask.bottom; ++row) {
    for (int word = mask.window.left; word < mask.window.right; ++word) {
      uint32_t const tops = mask.word(row, word) & ~mask.word(row - 1, word);
      while (uint32_t const bits = tops & ~passedAt(row, word)) {
        int const x = word * kWordBits + std::countr_zero(bits);
        passTop(x, row);
        if (!mask.at(x, row)) continue;  // beside the frame
        if (Ring ring = trace(mask, {x, row}, passTop); !ring.empty()) rings.push_back(ring);
      }
    }
  }
  std::ranges::stable_sort(rings, std::greater{}, std::ranges::size);
  return rings;
}

void appendList(Numbers const& list, Numbers& lists) {
  lists.push_back(std::ssize(list));
  lists.insert(lists.end(), list.begin(), list.end());
}

}  // namespace

// A list for each mask.
TRTSURGEON_EXPORT Lists trtsurgeonMaskEdges(FrameMasks const* all) {
  thread_local Numbers lists;
  lists.clear();
  Resizer resizer(*all);
  for (int index = 0; index < all->count; ++index) appendList(resizer.edges({*all, index}), lists);
  return {lists.data(), std::ssize(lists)};
}

// A line for each mask. The text holds until the thread's next call.
TRTSURGEON_EXPORT char const* trtsurgeonMaskRles(FrameMasks const* all) {
  thread_local std::string text;
  text.clear();
  Resizer resizer(*all);
  for (int index = 0; index < all->count; ++index) {
    appendRle(resizer.edges({*all, index}), int64_t{all->height} * all->width, text);
    text += '\n';
  }
  return text.c_str();
}

// A list for each outline: its corners in half pixels from the frame's, and then its mask's index.
TRTSURGEON_EXPORT Lists trtsurgeonMaskOutlines(FrameMasks const* all) {
  thread_local Numbers lists;
  lists.clear();
  for (int index = 0; index < all->count; ++index) {
    for (Ring const& ring : outlines({*all, index})) {
      Numbers list = cornersOf(ring, {2 * all->left, 2 * all->top});
      list.push_back(index);
      appendList(list, lists);
    }
  }
  return {lists.data(), std::ssize(lists)};
}

}  // namespace trtsurgeon::frames
