#include <algorithm>

#include "base/pages.h"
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

  static WeightSection copy_of(std::string_view bytes) {
    const std::shared_ptr<std::byte> memory = allocate_pages(bytes.size());
    char* start = reinterpret_cast<char*>(memory.get());
    std::ranges::copy(bytes, start);
    return {{start, bytes.size()}, memory};
  }

  Tensor at(const WeightPlace& place) const {
    if (place.strings) return *place.strings;
    const bool fits = place.offset <= bytes.size() && place.bytes < bytes.size() &&
                      room_for(place.bytes) <= bytes.size() - place.offset;
    if (!fits || place.offset % buffer_alignment != 0) {
      throw damaged("a weight lies outside the file, or is not aligned");
    }
    return {DType::U8, {static_cast<int64_t>(place.bytes)}, bytes.data() + place.offset, owner};
  }
};

Artifact artifact_of(Build build, const Signature& signature, const WeightSection& weights) {
  if (build.services > abi::service_names.size() || build.maths > abi::maths_names.size()) {
    throw TooNew("its code calls on more than this runtime offers");
  }
  validate(build.description, signature);
  Artifact artifact{.code = std::move(build.code),
                    .description = std::move(build.description),
                    .target = std::move(build.target),
                    .device_kernels = std::move(build.device_kernels)};
  for (const WeightPlace& place : build.weights) artifact.weights.push_back(weights.at(place));
  validate_device_parts(artifact);
  return artifact;
}

/// A build that is too new, as one for a new kind of device would be, is left out if there are others.
Builds builds_of(const EncodedVariant& variant, const Signature& signature, const WeightSection& weights) {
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

void check_weights(std::string_view weights, const Header& header) {
  if (checksum(weights) != header.weights_checksum) throw damaged("the weights do not match their checksum");
}

}  // namespace

Bundle read_frl_bytes(std::string_view bytes, std::shared_ptr<const void> owner) {
  const Header header = Header::of(bytes);
  Contents contents = checked_contents(bytes, header);

  const std::string_view in_place = bytes.substr(header.weights_offset);
  const bool may_view = owner && reinterpret_cast<uintptr_t>(in_place.data()) % buffer_alignment == 0;
  const WeightSection weights = may_view ? WeightSection{in_place, std::move(owner)} : WeightSection::copy_of(in_place);

  Bundle bundle{.signature = std::move(contents.signature),
                .check_weights = [weights, header] { check_weights(weights.bytes, header); }};
  for (const EncodedVariant& variant : contents.variants) {
    bundle.variants.push_back(builds_of(variant, bundle.signature, weights));
  }
  return bundle;
}

Bundle read_frl(const std::filesystem::path& path) {
  const auto file = std::make_shared<const SharedFile>(path);
  try {
    Bundle bundle = read_frl_bytes(file->bytes(), file);
    bundle.require_intact = [file] { file->require_intact(); };
    return bundle;
  } catch (const Error& error) {
    throw error.at(path.native());
  }
}

void check_frl_weights(std::string_view bytes) {
  const Header header = Header::of(bytes);
  check_weights(bytes.substr(header.weights_offset), header);
}

}  // namespace ferrule::runtime
