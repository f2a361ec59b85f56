#include "tuning/plans.h"

#include <algorithm>
#include <optional>

namespace ferrule::tuning {
namespace {

/// Moving one layer to a more exact format.
struct Retreat {
  size_t layer;
  Offer to;
  double price;  ///< Seconds for each unit of error.
};

std::optional<Retreat> cheapest_retreat(std::span<const Offers> layers, std::span<const Offer> taken) {
  std::optional<Retreat> cheapest;
  for (size_t i = 0; i < layers.size(); ++i) {
    const auto consider = [&](const Offer& to) {
      if (to.error >= taken[i].error) return;
      const double price = (taken[i].seconds_saved - to.seconds_saved) / (taken[i].error - to.error);
      if (!cheapest || price < cheapest->price) cheapest = {i, to, price};
    };
    consider({});
    std::ranges::for_each(layers[i], consider);
  }
  return cheapest;
}

Plan plan_of(std::span<const Offer> taken) {
  Plan plan;
  for (const Offer& offer : taken) {
    plan.formats.push_back(offer.format);
    plan.seconds_saved += offer.seconds_saved;
  }
  return plan;
}

}  // namespace

std::vector<Plan> plans_by_speed(std::span<const Offers> layers) {
  std::vector<Offer> taken;
  for (const Offers& offers : layers)
    taken.push_back(offers.empty() ? Offer() : std::ranges::max(offers, {}, &Offer::seconds_saved));
  std::vector<Plan> plans{plan_of(taken)};
  while (const std::optional<Retreat> retreat = cheapest_retreat(layers, taken)) {
    taken[retreat->layer] = retreat->to;
    plans.push_back(plan_of(taken));
  }
  return plans;
}

}  // namespace ferrule::tuning
