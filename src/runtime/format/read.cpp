#include <algorithm>
#include <map>

#include "os/cancellation.h"
#include "os/pages.h"
#include "runtime/format/checksum.h"
#include "runtime/format/format.h"
#include "runtime/format/header.h"
#include "runtime/format/records.h"
#include "runtime/format/shared_file.h"
#include "runtime/format/validate.h"

namespace ferrule::runtime {
namespace {

using namespace frl;

/// The weights section, in aligned memory that `owner` keeps alive.
struct WeightSection {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
  /// For a copy, the owner of each weight by its offset. A variant may share most of its weights with another and drop
  /// its own, so each gives back its pages separately.
  std::optional<std::map<uint64_t, std::shared_ptr<const void>>> owners;

  static WeightSection in_copy(std::string_view bytes, std::shared_ptr<const void> pages) {
    WeightSection section{bytes, std::move(pages)};
    section.owners.emplace();
    return section;
  }

  static WeightSection copy_of(std::string_view bytes) {
    const std::shared_ptr<std::byte> memory = allocate_pages(bytes.size());
    char* start = reinterpret_cast<char*>(memory.get());
    std::ranges::copy(bytes, start);
    return in_copy({start, bytes.size()}, memory);
  }

  Tensor at(const WeightPlace& place) {
    if (place.strings) return *place.strings;
    const bool fits = place.offset <= bytes.size() && place.bytes < bytes.size() &&
                      room_for(place.bytes) <= bytes.size() - place.offset;
    if (!fits || place.offset % buffer_alignment != 0) {
      throw damaged("a weight lies outside the file, or is not aligned");
    }
    return {DType::U8, {static_cast<int64_t>(place.bytes)}, bytes.data() + place.offset, owner_of(place)};
  }

  std::shared_ptr<const void> owner_of(const WeightPlace& place) {
    if (!owners) return owner;
    std::shared_ptr<const void>& own = (*owners)[place.offset];
    if (!own) own = own_pages(std::as_bytes(std::span(bytes.substr(place.offset, place.bytes))), owner);
    return own;
  }
};

Artifact artifact_of(Build build, const Signature& signature, WeightSection& weights) {
  if (build.services > abi::service_names.size() || build.maths > abi::maths_names.size()) {
    throw TooNew("its code calls on more than this runtime offers");
  }
  validate(build.description, signature);
  Artifact artifact{.code = std::move(build.code),
                    .description = std::move(build.description),
                    .target = std::move(build.target),
                    .device_kernels = std::move(build.device_kernels),
                    .services = build.services};
  for (const WeightPlace& place : build.weights) artifact.weights.push_back(weights.at(place));
  validate_panels(artifact);
  validate_device_parts(artifact);
  return artifact;
}

/// A build that is too new, as one for a new kind of device would be, is left out if there are others.
Builds builds_of(const EncodedVariant& variant, const Signature& signature, WeightSection& weights) {
  Builds builds;
  for (const std::string& encoded : variant.builds) {
    try {
      builds.push_back(artifact_of(decode_build(encoded), signature, weights));
    } catch (const TooNew&) {
      if (builds.empty() && &encoded == &variant.builds.back()) throw;
    }
  }
  if (builds.empty()) throw damaged("a variant has no code");
  return builds;
}

Contents checked_contents(std::string_view file, const Header& header) {
  const std::string_view padded = file.substr(sizeof(Header), header.weights_offset - sizeof(Header));
  if (checksum(padded) != header.description_checksum) {
    throw damaged("its code and description do not match their checksum");
  }
  Contents contents = decode_contents(padded.substr(0, header.description_bytes));
  validate(contents.signature);
  if (contents.variants.empty()) throw damaged("it has no code");
  return contents;
}

Bundle bundle_of(std::string_view file, const Header& header, WeightSection weights, uint64_t weights_checksum) {
  Contents contents = checked_contents(file, header);
  if (weights_checksum != header.weights_checksum) throw damaged("the weights do not match their checksum");
  Bundle bundle{.signature = std::move(contents.signature)};
  for (const EncodedVariant& variant : contents.variants) {
    bundle.variants.push_back(builds_of(variant, bundle.signature, weights));
  }
  return bundle;
}

Bundle read_copy(const RegularFile& file) {
  // Each piece is still in the core's cache when it is added to the checksum.
  constexpr size_t piece_bytes = 256 << 10;
  const std::shared_ptr<std::byte> memory = allocate_pages(file.stamp().size);
  const std::span copy(reinterpret_cast<char*>(memory.get()), file.stamp().size);
  const std::string_view bytes(copy.data(), copy.size());
  const auto fill = [&](size_t offset, size_t count) {
    const std::string_view piece = bytes.substr(offset, count);
    file.read(offset, copy.subspan(offset, piece.size()));
    return piece;
  };

  fill(0, page_bytes);
  const Header header = Header::of(bytes);
  fill(page_bytes, header.weights_offset - page_bytes);
  RunningChecksum of_weights;
  for (size_t offset = header.weights_offset; offset < bytes.size(); offset += piece_bytes) {
    cancellation_point();
    of_weights.add(fill(offset, piece_bytes));
  }
  return bundle_of(bytes, header, WeightSection::in_copy(bytes.substr(header.weights_offset), memory),
                   of_weights.value());
}

Bundle read_mapped(const RegularFile& file) {
  const BusErrorTrap trap;
  const auto shared = std::make_shared<const SharedFile>(file);
  Bundle bundle = read_frl_bytes(shared->bytes(), shared);
  bundle.require_intact = [shared] { shared->require_intact(); };
  return bundle;
}

}  // namespace

Bundle read_frl_bytes(std::string_view bytes, std::shared_ptr<const void> owner) {
  const Header header = Header::of(bytes);
  const std::string_view in_place = bytes.substr(header.weights_offset);
  const bool may_view = owner && reinterpret_cast<uintptr_t>(in_place.data()) % buffer_alignment == 0;
  const WeightSection weights = may_view ? WeightSection{in_place, std::move(owner)} : WeightSection::copy_of(in_place);
  return bundle_of(bytes, header, weights, checksum(weights.bytes));
}

Bundle read_frl(const std::filesystem::path& path, WeightStorage storage) {
  const RegularFile file(path);
  try {
    return storage == WeightStorage::Mapped ? read_mapped(file) : read_copy(file);
  } catch (const Error& error) {
    throw error.at(path.native());
  }
}

}  // namespace ferrule::runtime
