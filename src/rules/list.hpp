// The one list of rules. Listing, kernels, checkpoints and bindings all follow from it.
#pragma once

#include "rules/adabelief.hpp"
#include "rules/adadelta.hpp"
#include "rules/adafactor.hpp"
#include "rules/adagrad.hpp"
#include "rules/adam.hpp"
#include "rules/adamax.hpp"
#include "rules/adamw.hpp"
#include "rules/adan.hpp"
#include "rules/ademamix.hpp"
#include "rules/adopt.hpp"
#include "rules/asgd.hpp"
#include "rules/ema_momentum.hpp"
#include "rules/ftrl.hpp"
#include "rules/lamb.hpp"
#include "rules/lars.hpp"
#include "rules/lbfgs.hpp"
#include "rules/lion.hpp"
#include "rules/momentum.hpp"
#include "rules/muon.hpp"
#include "rules/nadam.hpp"
#include "rules/nag.hpp"
#include "rules/normuon.hpp"
#include "rules/prodigy.hpp"
#include "rules/radam.hpp"
#include "rules/rmsprop.hpp"
#include "rules/rmsprop_graves.hpp"
#include "rules/rowwise_adagrad.hpp"
#include "rules/rprop.hpp"
#include "rules/schedule_free_adamw.hpp"
#include "rules/schedule_free_sgd.hpp"
#include "rules/sgd.hpp"
#include "rules/soap.hpp"

namespace optstep::rules {

template <class... Rules>
struct List {};

// clang-format off
using All = List<
    Sgd,
    Momentum,
    EmaMomentum,
    Nag,
    Adagrad,
    RmsProp,
    RmsPropGraves,
    Adadelta,
    Adam,
    AdamW,
    Adamax,
    NAdam,
    RAdam,
    Rprop,
    Asgd,
    Lion,
    AdemaMix,
    ScheduleFreeAdamW,
    ScheduleFreeSgd,
    Lamb,
    Lars,
    Adafactor,
    Prodigy,
    RowwiseAdagrad,
    Muon,
    NorMuon,
    Soap,
    Ftrl,
    AdaBelief,
    Adan,
    Adopt,
    Lbfgs>;
// clang-format on

}  // namespace optstep::rules
