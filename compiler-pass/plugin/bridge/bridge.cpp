// What LLVM's C API lacks: registering a pass, analyses, and reshaping control flow. Every
// decision is made in Rust; src/llvm/bridge.rs documents each function. This is compiled once for each
// version of LLVM.

#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/Local.h"
#include "llvm/Transforms/Utils/LoopUtils.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"
#include "llvm/Transforms/Utils/ScalarEvolutionExpander.h"
#if LLVM_VERSION_MAJOR >= 22
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

extern "C" void concord_run(Module *, FunctionAnalysisManager *, bool link_time_follows);

namespace {

#if LLVM_VERSION_MAJOR >= 23
using ConditionalBranch = CondBrInst;
template <typename Pass> using PassBase = RequiredPassInfoMixin<Pass>;
bool is_branch(Instruction *instruction) { return isa<CondBrInst, UncondBrInst>(instruction); }
#else
using ConditionalBranch = BranchInst;
template <typename Pass> using PassBase = PassInfoMixin<Pass>;
bool is_branch(Instruction *instruction) { return isa<BranchInst>(instruction); }
#endif

struct CountedExit {
  ConditionalBranch *branch;
  Value *repeats;
  bool has_other_exits;
};

struct Frame {
  const void *call;
  const char *function;
  size_t function_size;
  const char *file;
  size_t file_size;
  unsigned line;
};

struct ProbePass : PassBase<ProbePass> {
  bool may_precede_link_time;

  explicit ProbePass(bool may_precede_link_time) : may_precede_link_time(may_precede_link_time) {}

  PreservedAnalyses run(Module &module, ModuleAnalysisManager &analyses) {
    auto &proxy = analyses.getResult<FunctionAnalysisManagerModuleProxy>(module);
    // LLVM 19 does not tell a plugin what the pipeline is for. But clang sets this flag with -flto.
    bool link_time_follows =
        may_precede_link_time && (LLVM_VERSION_MAJOR >= 20 || module.getModuleFlag("EnableSplitLTOUnit"));
    concord_run(&module, &proxy.getManager(), link_time_follows);
    return PreservedAnalyses::none();
  }

  // Makes the pass run at -O0 too.
  static bool isRequired() { return true; }
};

// The next instruction that becomes machine code.
Instruction *next_real(Instruction *instruction) {
  do
    instruction = instruction->getNextNode();
  while (isa<LifetimeIntrinsic, AssumeInst, NoAliasScopeDeclInst>(instruction));
  return instruction;
}

unsigned stack_arguments(FunctionType *type) {
  int integers = 0, floats = 0;
  for (Type *parameter : type->params())
    ++(parameter->isIntOrPtrTy() ? integers : floats);
  return std::max(integers - 6, 0) + std::max(floats - 8, 0);
}

// A call that needs more room for arguments than its caller was given can never become a jump.
bool can_return_result_of(CallInst *call, Value *returned) {
  return call->isTailCall() && (!returned || returned == call || isa<UndefValue>(returned)) &&
         stack_arguments(call->getFunctionType()) <=
             stack_arguments(call->getFunction()->getFunctionType());
}

// The code generator does the same, but only if the shared return has no probe.
void give_tail_calls_their_own_return(BasicBlock &block) {
  auto *ret = dyn_cast<ReturnInst>(block.getTerminator());
  if (!ret || &*block.getFirstNonPHIOrDbgOrLifetime() != ret)
    return;
  for (BasicBlock *from : SmallVector<BasicBlock *>(predecessors(&block))) {
    Instruction *branch = from->getTerminator();
    if (!is_branch(branch) || branch->getNumSuccessors() != 1)
      continue;
    Value *returned = ret->getReturnValue();
    if (returned)
      returned = returned->DoPHITranslation(&block, from);
    for (Instruction &instruction : *from) {
      auto *call = dyn_cast<CallInst>(&instruction);
      if (call && next_real(call) == branch && can_return_result_of(call, returned) &&
          (!isa<IntrinsicInst>(call) || isa<MemIntrinsic>(call))) {
        FoldReturnIntoUncondBranch(ret, &block, from);
        break;
      }
    }
  }
}

Instruction *insert_rare_block(Value *condition, Instruction *before) {
  MDNode *weights = MDBuilder(before->getContext()).createUnlikelyBranchWeights();
  return SplitBlockAndInsertIfThen(condition, before, false, weights);
}

// Without a profile, the code generator lays out even the rarest blocks of a loop within it, so
// every slow path would cost its loop a jump.
bool move_rare_blocks_out_of_loops() {
  cl::Option *option = cl::getRegisteredOptions().lookup("force-loop-cold-block");
  return option && !option->getNumOccurrences() && !option->addOccurrence(0, option->ArgStr, "true");
}

void register_passes(PassBuilder &builder) {
  [[maybe_unused]] static bool once = move_rare_blocks_out_of_loops();
  auto add_last = [](ModulePassManager &passes, OptimizationLevel level, bool may_precede_link_time) {
    // Unoptimised code loses nothing by getting its probes early, and may get no later chance.
    passes.addPass(ProbePass(may_precede_link_time && level != OptimizationLevel::O0));
  };
#if LLVM_VERSION_MAJOR >= 20
  builder.registerOptimizerLastEPCallback(
      [=](ModulePassManager &passes, OptimizationLevel level, ThinOrFullLTOPhase phase) {
        add_last(passes, level,
                 phase == ThinOrFullLTOPhase::ThinLTOPreLink || phase == ThinOrFullLTOPhase::FullLTOPreLink);
      });
#else
  // Only the pipelines that run at link time lack a start.
  auto has_start = std::make_shared<bool>(false);
  builder.registerPipelineStartEPCallback([=](ModulePassManager &, OptimizationLevel) { *has_start = true; });
  builder.registerOptimizerLastEPCallback(
      [=](ModulePassManager &passes, OptimizationLevel level) { add_last(passes, level, *has_start); });
#endif
  builder.registerFullLinkTimeOptimizationLastEPCallback(
      [](ModulePassManager &passes, OptimizationLevel) { passes.addPass(ProbePass(false)); });
}

} // namespace

extern "C" {

PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "concord", LLVM_VERSION_STRING, register_passes};
}

bool concord_is_branch(Instruction *instruction) {
  return is_branch(instruction);
}

void concord_forget(FunctionAnalysisManager *analyses, Function *function) {
  analyses->invalidate(*function, PreservedAnalyses::none());
}

void concord_prepare(FunctionAnalysisManager *analyses, Function *function) {
  BasicBlock &entry = function->getEntryBlock();
  auto first_other = entry.getFirstNonPHIOrDbgOrAlloca();
  for (Instruction &instruction : make_early_inc_range(make_range(first_other, entry.end())))
    if (auto *alloca = dyn_cast<AllocaInst>(&instruction); alloca && alloca->isStaticAlloca())
      alloca->moveBefore(entry, entry.begin());
  for (BasicBlock &block : *function)
    give_tail_calls_their_own_return(block);
  concord_forget(analyses, function);
  auto &dominators = analyses->getResult<DominatorTreeAnalysis>(*function);
  auto &loops = analyses->getResult<LoopAnalysis>(*function);
  for (Loop *loop : loops.getLoopsInPreorder()) {
    if (!loop->getLoopPreheader() && !loop->getHeader()->isEHPad())
      InsertPreheaderForLoop(loop, &dominators, &loops, nullptr, false);
    // Splitting a landing pad would make the code larger.
    SmallVector<BasicBlock *> exits;
    loop->getExitBlocks(exits);
    if (none_of(exits, [](BasicBlock *exit) { return exit->isEHPad(); }))
      formDedicatedExitBlocks(loop, &dominators, &loops, nullptr, false);
  }
}

void concord_visit_loops(FunctionAnalysisManager *analyses, Function *function, void *state,
                         void (*visit)(void *, BasicBlock *preheader, BasicBlock *const *, size_t)) {
  auto outer_first = analyses->getResult<LoopAnalysis>(*function).getLoopsInPreorder();
  for (Loop *loop : reverse(outer_first))
    if (BasicBlock *preheader = loop->getLoopPreheader())
      visit(state, preheader, loop->getBlocks().data(), loop->getNumBlocks());
}

unsigned concord_max_trips(FunctionAnalysisManager *analyses, BasicBlock *header) {
  Function &function = *header->getParent();
  Loop *loop = analyses->getResult<LoopAnalysis>(function).getLoopFor(header);
  return analyses->getResult<ScalarEvolutionAnalysis>(function).getSmallConstantMaxTripCount(loop);
}

bool concord_has_fixed_trips(FunctionAnalysisManager *analyses, BasicBlock *header) {
  Function &function = *header->getParent();
  Loop *loop = analyses->getResult<LoopAnalysis>(function).getLoopFor(header);
  return analyses->getResult<ScalarEvolutionAnalysis>(function).getSmallConstantTripCount(loop);
}

bool concord_frame(Instruction *instruction, unsigned depth, Frame *frame) {
  const DILocation *location = instruction->getDebugLoc().get();
  for (; location && depth; --depth)
    location = location->getInlinedAt();
  if (!location)
    return false;
  DISubprogram *source = location->getScope()->getSubprogram();
  StringRef name = !location->getInlinedAt()          ? instruction->getFunction()->getName()
                   : source->getLinkageName().empty() ? source->getName()
                                                      : source->getLinkageName();
  StringRef file = location->getFilename();
  *frame = {location->getInlinedAt(), name.data(), name.size(), file.data(), file.size(),
            location->getLine()};
  return true;
}

Instruction *concord_first_real(BasicBlock *block) {
  return &*block->getFirstNonPHIOrDbgOrAlloca();
}

void concord_insert_assembly(Instruction *before, const char *text, size_t size) {
  IRBuilder<> builder(before);
  auto *type = FunctionType::get(builder.getVoidTy(), false);
  builder.CreateCall(InlineAsm::get(type, StringRef(text, size), "~{flags}", true))->setDoesNotThrow();
}

double concord_frequency(FunctionAnalysisManager *analyses, BasicBlock *block) {
  auto &frequencies = analyses->getResult<BlockFrequencyAnalysis>(*block->getParent());
  return double(frequencies.getBlockFreq(block).getFrequency()) /
         double(frequencies.getEntryFreq().getFrequency());
}

bool concord_is_library_function(FunctionAnalysisManager *analyses, Function *caller, Function *callee) {
  LibFunc which;
  return analyses->getResult<TargetLibraryAnalysis>(*caller).getLibFunc(*callee, which);
}

bool concord_is_tail_call(Instruction *instruction) {
  auto *call = dyn_cast<CallInst>(instruction);
  if (!call || call->isMustTailCall())
    return call;
  auto *ret = dyn_cast<ReturnInst>(next_real(call));
  return ret && can_return_result_of(call, ret->getReturnValue());
}

bool concord_has_only_direct_callers(Function *function) {
  return function->hasLocalLinkage() && !function->hasAddressTaken() &&
         none_of(function->users(), [](User *user) {
           return !isa<CallBase>(user) || concord_is_tail_call(cast<CallBase>(user));
         });
}

bool concord_is_final(Function *function) {
  return function->hasExactDefinition();
}

Instruction *concord_insert_rare_block(Value *condition, Instruction *before) {
  return insert_rare_block(condition, before);
}

Instruction *concord_gate_loop(BasicBlock *preheader, BasicBlock *header, uint32_t period) {
  IRBuilder<> builder(header, header->begin());
  Value *full = builder.getInt32(period);
  PHINode *iterations_left = builder.CreatePHI(full->getType(), 2);
  builder.SetInsertPoint(header->getFirstInsertionPt());
  Instruction *body = &*builder.GetInsertPoint();
  Value *fewer = builder.CreateSub(iterations_left, builder.getInt32(1));
  Instruction *gate = insert_rare_block(builder.CreateIsNull(fewer), body);
  builder.SetInsertPoint(body);
  PHINode *next = builder.CreatePHI(full->getType(), 2);
  next->addIncoming(fewer, header);
  next->addIncoming(full, gate->getParent());
  for (BasicBlock *from : predecessors(header))
    iterations_left->addIncoming(from == preheader ? full : next, from);
  return gate;
}

bool concord_count_exit(FunctionAnalysisManager *analyses, BasicBlock *header, CountedExit *exit) {
  Function &function = *header->getParent();
  Loop *loop = analyses->getResult<LoopAnalysis>(function).getLoopFor(header);
  BasicBlock *latch = loop->getLoopLatch();
  auto *branch = latch ? dyn_cast<ConditionalBranch>(latch->getTerminator()) : nullptr;
  if (!branch || !loop->isLoopExiting(latch))
    return false;
  auto &evolution = analyses->getResult<ScalarEvolutionAnalysis>(function);
  const SCEV *repeats = evolution.getExitCount(loop, latch);
  Instruction *entry = loop->getLoopPreheader()->getTerminator();
#if LLVM_VERSION_MAJOR >= 22
  SCEVExpander expander(evolution, "turns", false);
#else
  SCEVExpander expander(evolution, function.getDataLayout(), "turns", false);
#endif
  if (isa<SCEVCouldNotCompute>(repeats) || repeats->getType()->getIntegerBitWidth() > 64 || !expander.isSafeToExpandAt(repeats, entry) ||
      expander.isHighCostExpansion(repeats, loop, SCEVCheapExpansionBudget,
                                   &analyses->getResult<TargetIRAnalysis>(function), entry))
    return false;
  *exit = {branch, expander.expandCodeFor(repeats, repeats->getType(), entry),
           !loop->getExitingBlock()};
  return true;
}

// preheader -> header ... latch -> test -> exit
//                ^          |       |
//                '- back <--'       |
//                    ^------ gate <-'
// The first strip is the short one, so that both counters run out in the loop's last iteration.
Instruction *concord_strip_mine_loop(BasicBlock *preheader, BasicBlock *header, CountedExit exit,
                                     uint32_t bits) {
  LLVMContext &context = header->getContext();
  IRBuilder<> builder(preheader->getTerminator());
  Value *one = builder.getInt32(1), *full = builder.getInt32(1u << bits);
  Value *repeats = builder.CreateZExt(exit.repeats, builder.getInt64Ty());
  Value *first = builder.CreateAdd(
      builder.CreateAnd(builder.CreateTrunc(repeats, one->getType()), (1u << bits) - 1), one);
  Value *further_strips = builder.CreateLShr(repeats, bits);

  BasicBlock *latch = exit.branch->getParent();
  BasicBlock *test = latch->splitBasicBlock(exit.branch);
  BasicBlock *gate = BasicBlock::Create(context, "", header->getParent());
  BasicBlock *back = BasicBlock::Create(context, "", header->getParent());
  header->replacePhiUsesWith(test, back);
  builder.SetInsertPoint(header, header->begin());
  PHINode *iterations = builder.CreatePHI(one->getType(), 3);
  PHINode *strips = builder.CreatePHI(repeats->getType(), 3);

  latch->getTerminator()->eraseFromParent();
  builder.SetInsertPoint(latch);
  builder.SetCurrentDebugLocation(exit.branch->getDebugLoc());
  Value *fewer_iterations = builder.CreateSub(iterations, one);
  builder.CreateCondBr(builder.CreateIsNull(fewer_iterations), test, back,
                       MDBuilder(context).createBranchWeights(1, 31));

  if (exit.branch->getSuccessor(0) != header)
    exit.branch->swapSuccessors();
  exit.branch->setSuccessor(0, gate);
  builder.SetInsertPoint(exit.branch);
  exit.branch->setCondition(builder.CreateIsNotNull(strips));
  exit.branch->setMetadata(LLVMContext::MD_prof, MDBuilder(context).createBranchWeights(1, 31));

  builder.SetInsertPoint(gate);
  Value *fewer_strips = builder.CreateSub(strips, builder.getInt64(1));
  Instruction *gate_end = builder.CreateBr(back);

  builder.SetInsertPoint(back);
  auto carry = [&](PHINode *counter, Value *initial, Value *from_latch, Value *from_gate) {
    PHINode *next = builder.CreatePHI(counter->getType(), 2);
    next->addIncoming(from_latch, latch);
    next->addIncoming(from_gate, gate);
    counter->addIncoming(initial, preheader);
    counter->addIncoming(next, back);
  };
  carry(iterations, first, fewer_iterations, full);
  carry(strips, further_strips, strips, fewer_strips);
  builder.CreateBr(header);
  // The code generator sinks increments into `back`. That is free if it can then rotate the loop,
  // but a search loop would take a second jump in every iteration. Without `back`, it nests two loops.
  if (exit.has_other_exits)
    TryToSimplifyUncondBranchFromEmptyBlock(back);
  return gate_end;
}

Function *concord_add_preserving_function(Module *module, const char *name, size_t size) {
  LLVMContext &context = module->getContext();
  auto *type = FunctionType::get(Type::getVoidTy(context), false);
  Function *function =
      Function::Create(type, GlobalValue::LinkOnceODRLinkage, StringRef(name, size), module);
  function->setComdat(module->getOrInsertComdat(function->getName()));
  function->setVisibility(GlobalValue::HiddenVisibility);
  function->setCallingConv(CallingConv::PreserveMost);
  function->setUWTableKind(UWTableKind::Default);
  for (auto attribute : {Attribute::NoInline, Attribute::NoUnwind, Attribute::OptimizeForSize})
    function->addFnAttr(attribute);
  ReturnInst::Create(context, BasicBlock::Create(context, "", function));
  return function;
}

void concord_require_symbol(Module *module, const char *name) {
  auto *symbol = cast<GlobalVariable>(module->getOrInsertGlobal(name, Type::getInt8Ty(module->getContext())));
  symbol->setVisibility(GlobalValue::HiddenVisibility);
  appendToUsed(*module, new GlobalVariable(*module, symbol->getType(), true,
                                           GlobalValue::InternalLinkage, symbol, "concord.pending"));
}

void concord_stop_requiring_symbol(Module *module, const char *name) {
  if (GlobalVariable *symbol = module->getNamedGlobal(name)) {
    symbol->replaceAllUsesWith(Constant::getNullValue(symbol->getType()));
    symbol->eraseFromParent();
  }
}

void concord_fail(Module *module, const char *message, size_t size) {
  module->getContext().emitError(StringRef(message, size));
}

void concord_add_note(Module *module, const char *name, const uint8_t *bytes, size_t size) {
  if (module->getNamedGlobal(name))
    return;
  Constant *data = ConstantDataArray::get(module->getContext(), ArrayRef(bytes, size));
  auto *note = new GlobalVariable(*module, data->getType(), true, GlobalValue::WeakODRLinkage, data, name);
  note->setComdat(module->getOrInsertComdat(name));
  note->setVisibility(GlobalValue::HiddenVisibility);
  note->setSection(".note.concord");
  note->setAlignment(Align(4));
  appendToUsed(*module, note);
}

} // extern "C"
