// What LLVM's C API lacks: registering a pass, analyses, and reshaping control flow. Every
// decision is made in Rust; src/llvm/bridge.rs documents each function.

#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/LoopUtils.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"

using namespace llvm;

extern "C" void concord_run(Module *, FunctionAnalysisManager *, bool link_time_follows);

namespace {

struct ProbePass : PassInfoMixin<ProbePass> {
  bool link_time_follows;

  explicit ProbePass(bool link_time_follows) : link_time_follows(link_time_follows) {}

  PreservedAnalyses run(Module &module, ModuleAnalysisManager &analyses) {
    auto &proxy = analyses.getResult<FunctionAnalysisManagerModuleProxy>(module);
    concord_run(&module, &proxy.getManager(), link_time_follows);
    return PreservedAnalyses::none();
  }

  // Also at -O0.
  static bool isRequired() { return true; }
};

// The next instruction that becomes machine code.
Instruction *next_real(Instruction *instruction) {
  do
    instruction = instruction->getNextNode();
  while (isa<LifetimeIntrinsic, AssumeInst, NoAliasScopeDeclInst>(instruction));
  return instruction;
}

bool can_return_result_of(CallInst *call, Value *returned) {
  return call->isTailCall() && (!returned || returned == call || isa<UndefValue>(returned));
}

// The code generator does the same, but only if the shared return has no probe.
void give_tail_calls_their_own_return(BasicBlock &block) {
  auto *ret = dyn_cast<ReturnInst>(block.getTerminator());
  if (!ret || &*block.getFirstNonPHIOrDbgOrLifetime() != ret)
    return;
  for (BasicBlock *from : SmallVector<BasicBlock *>(predecessors(&block))) {
    auto *branch = dyn_cast<BranchInst>(from->getTerminator());
    if (!branch || branch->isConditional())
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

} // namespace

extern "C" {

void concord_register(PassBuilder &builder) {
  builder.registerOptimizerLastEPCallback(
      [](ModulePassManager &passes, OptimizationLevel level, ThinOrFullLTOPhase phase) {
        bool before_link = phase == ThinOrFullLTOPhase::ThinLTOPreLink ||
                           phase == ThinOrFullLTOPhase::FullLTOPreLink;
        // Unoptimised code loses nothing by getting its probes early, and may get no later chance.
        passes.addPass(ProbePass(before_link && level != OptimizationLevel::O0));
      });
  builder.registerFullLinkTimeOptimizationLastEPCallback(
      [](ModulePassManager &passes, OptimizationLevel) { passes.addPass(ProbePass(false)); });
  builder.registerPipelineParsingCallback(
      [](StringRef name, ModulePassManager &passes, ArrayRef<PassBuilder::PipelineElement>) {
        if (name == "concord-probes")
          passes.addPass(ProbePass(false));
        return name == "concord-probes";
      });
}

void concord_forget(FunctionAnalysisManager *analyses, Function *function) {
  analyses->invalidate(*function, PreservedAnalyses::none());
}

void concord_prepare(FunctionAnalysisManager *analyses, Function *function) {
  BasicBlock &entry = function->getEntryBlock();
  auto first_other = entry.getFirstNonPHIOrDbgOrAlloca();
  for (Instruction &instruction : make_early_inc_range(make_range(first_other, entry.end())))
    if (auto *alloca = dyn_cast<AllocaInst>(&instruction); alloca && alloca->isStaticAlloca())
      alloca->moveBefore(entry.begin());
  for (BasicBlock &block : *function)
    give_tail_calls_their_own_return(block);
  concord_forget(analyses, function);
  auto &dominators = analyses->getResult<DominatorTreeAnalysis>(*function);
  auto &loops = analyses->getResult<LoopAnalysis>(*function);
  for (Loop *loop : loops.getLoopsInPreorder())
    if (!loop->getLoopPreheader() && !loop->getHeader()->isEHPad())
      InsertPreheaderForLoop(loop, &dominators, &loops, nullptr, false);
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
  return function->hasExactDefinition() && function->isDSOLocal();
}

Instruction *concord_insert_rare_block(Value *condition, Instruction *before) {
  return insert_rare_block(condition, before);
}

Instruction *concord_gate_loop(BasicBlock *preheader, BasicBlock *header, uint32_t period) {
  IRBuilder<> builder(header, header->begin());
  Value *full = builder.getInt32(period);
  PHINode *turns_left = builder.CreatePHI(full->getType(), 2);
  builder.SetInsertPoint(header->getFirstInsertionPt());
  Instruction *body = &*builder.GetInsertPoint();
  Value *fewer = builder.CreateSub(turns_left, builder.getInt32(1));
  Instruction *gate = insert_rare_block(builder.CreateIsNull(fewer), body);
  builder.SetInsertPoint(body);
  PHINode *next = builder.CreatePHI(full->getType(), 2);
  next->addIncoming(fewer, header);
  next->addIncoming(full, gate->getParent());
  for (BasicBlock *from : predecessors(header))
    turns_left->addIncoming(from == preheader ? full : next, from);
  return gate;
}

void concord_require_symbol(Module *module, const char *name) {
  GlobalVariable *symbol = module->getOrInsertGlobal(name, Type::getInt8Ty(module->getContext()));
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
