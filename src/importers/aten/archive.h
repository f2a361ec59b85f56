#pragma once

#include "importers/aten/model.h"
#include "os/model_files.h"

/// The .pt2 file that `torch.export.save` writes: a zip archive of a graph in JSON and of raw weights.
namespace ferrule::aten {

/// It also recognises one that is cut short, so that the error can say so.
bool is_archive(const ModelSource& source);
/// The weights are views of the source where their layout allows. Nothing is ever unpickled.
Model read_archive(const ModelSource& source);

}  // namespace ferrule::aten
