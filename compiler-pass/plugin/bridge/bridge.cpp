// What LLVM's C API lacks: registering a pass, analyses, and reshaping control flow. Every
// decision is made in Rust; src/llvm/bridge.rs documents each function. This is compiled once for each
// version of LLVM.

#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ProfileSummaryInfo.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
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
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/LoopUtils.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"
#include "llvm/Transforms/Utils/PromoteMemToReg.h"
#include "llvm/Transforms/Utils/SSAUpdater.h"
#include "llvm/Transforms/Utils/SizeOpts.h"
#if LLVM_VERSION_MAJOR >= 22
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

extern "C" void concord_run(Module *, FunctionAnalysisManager *, bool link_time_follows);

namespace {

#if LLVM_VERSION_MAJOR >= 23
template <typename Pass> using PassBase = RequiredPassInfoMixin<Pass>;
bool is_branch(Instruction *instruction) { return isa<CondBrInst, UncondBrInst>(instruction); }
#else
template <typename Pass> using PassBase = PassInfoMixin<Pass>;
bool is_branch(Instruction *instruction) { return isa<BranchInst>(instruction); }
#endif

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
    // A pass over functions can get this only if it is there already.
    analyses.getResult<ProfileSummaryAnalysis>(module);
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

bool can_copy(BasicBlock *block) {
  auto is_plain = [](Instruction &instruction) {
    return instruction.isTerminator() ? is_branch(&instruction) || isa<SwitchInst>(instruction)
                                      : !isa<CallBase>(instruction) || isa<IntrinsicInst>(instruction);
  };
  return !block->hasAddressTaken() && !block->isEHPad() && all_of(*block, is_plain);
}

// The phis of the copies know only of the edges between copies, and the back edges lead to the copy's own start.
void copy_cycles(ArrayRef<BasicBlock *> blocks, ValueToValueMapTy &map) {
  SmallVector<BasicBlock *> copies;
  for (BasicBlock *block : blocks) {
    copies.push_back(CloneBasicBlock(block, map, "", block->getParent()));
    copies.back()->moveBefore(blocks.front());
    map[block] = copies.back();
  }
  // A `restrict` pointer of an inlined function holds for one iteration only.
  SmallVector<MDNode *> scopes;
  identifyNoAliasScopesToClone(blocks, scopes);
  cloneAndAdaptNoAliasScopes(scopes, copies, blocks.front()->getContext(), "");
  remapInstructionsInBlocks(copies, map);
  for (BasicBlock *copy : copies)
    for (PHINode &phi : copy->phis())
      phi.removeIncomingValueIf(
          [&](unsigned edge) { return copy == copies.front() || !is_contained(copies, phi.getIncomingBlock(edge)); },
          false);
}

// Gives each use of `original` the value of whichever of the two ran last.
void merge_with_copy(Instruction *original, Instruction *copy) {
  SSAUpdater updater;
  updater.Initialize(original->getType(), original->getName());
  updater.AddAvailableValue(original->getParent(), original);
  updater.AddAvailableValue(copy->getParent(), copy);
  SmallVector<Use *> uses;
  for (Use &use : original->uses())
    if (isa<PHINode>(use.getUser()) || cast<Instruction>(use.getUser())->getParent() != original->getParent())
      uses.push_back(&use);
  for (Use *use : uses)
    updater.RewriteUse(*use);
  updater.UpdateDebugValues(original);
}

enum Operation { Copy, Move, Set, NoOperation = -1 };
const char *const OPERATION_NAMES[] = {"memcpy", "memmove", "memset"};

FunctionType *type_in_c_library(Operation operation, LLVMContext &context) {
  Type *pointer = PointerType::getUnqual(context);
  Type *source = operation == Set ? Type::getInt32Ty(context) : pointer;
  return FunctionType::get(pointer, {pointer, source, Type::getInt64Ty(context)}, false);
}

// The linker keeps one copy for each executable or library.
Function *add_shared_function(Module *module, FunctionType *type, const Twine &name) {
  Function *function = Function::Create(type, GlobalValue::LinkOnceODRLinkage, name, module);
  function->setComdat(module->getOrInsertComdat(function->getName()));
  function->setVisibility(GlobalValue::HiddenVisibility);
  function->setUWTableKind(UWTableKind::Default);
  function->addFnAttr(Attribute::NoInline);
  function->addFnAttr(Attribute::NoUnwind);
  return function;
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
         all_of(function->users(), [](User *user) { return isa<CallBase>(user); });
}

bool concord_is_final(Function *function) {
  return function->hasExactDefinition();
}

Instruction *concord_insert_rare_block(Value *condition, Instruction *before) {
  MDNode *weights = MDBuilder(before->getContext()).createUnlikelyBranchWeights();
  return SplitBlockAndInsertIfThen(condition, before, false, weights);
}

void concord_promote_to_registers(AllocaInst *const *variables, size_t count) {
  if (!count)
    return;
  DominatorTree dominators(*variables[0]->getFunction());
  PromoteMemToReg(ArrayRef(variables, count), dominators);
}

bool concord_is_cold(FunctionAnalysisManager *analyses, BasicBlock *block) {
  Function &function = *block->getParent();
  auto *profile = analyses->getResult<ModuleAnalysisManagerFunctionProxy>(function)
                      .getCachedResult<ProfileSummaryAnalysis>(*function.getParent());
  return function.hasOptSize() || function.hasFnAttribute(Attribute::Cold) ||
         shouldOptimizeForSize(block, profile, &analyses->getResult<BlockFrequencyAnalysis>(function),
                               PGSOQueryType::IRPass);
}

bool concord_unroll(BasicBlock *const *first, size_t count) {
  ArrayRef blocks(first, count);
  if (!all_of(blocks, can_copy))
    return false;
  BasicBlock *header = blocks.front();
  SmallVector<BasicBlock *> entries(predecessors(header));
  SmallVector<Instruction *> originals;
  for (BasicBlock *block : blocks)
    append_range(originals, make_pointer_range(*block));
  ValueToValueMapTy map;
  copy_cycles(blocks, map);
  auto copy_of = [&](auto *original) {
    Value *copy = map.lookup(original);
    return copy ? cast<std::remove_pointer_t<decltype(original)>>(copy) : original;
  };

  // The copy's back edges and exits lead to where the originals' do.
  for (BasicBlock *block : blocks)
    for (auto [edge, next] : enumerate(successors(block)))
      if (next == header || !is_contained(blocks, next)) {
        copy_of(block)->getTerminator()->setSuccessor(edge, next);
        for (PHINode &phi : next->phis())
          phi.addIncoming(copy_of(phi.getIncomingValueForBlock(block)), copy_of(block));
      }
  // Every other edge to the header now leads to its copy.
  for (BasicBlock *from : entries) {
    from->getTerminator()->replaceSuccessorWith(header, copy_of(header));
    for (PHINode &phi : header->phis())
      copy_of(&phi)->addIncoming(phi.removeIncomingValue(from, false), from);
  }
  for (Instruction *original : originals)
    if (!original->use_empty())
      merge_with_copy(original, copy_of(original));
  return true;
}

Operation concord_memory_operation(Instruction *instruction) {
  auto *call = dyn_cast<CallInst>(instruction);
  Function *callee = call ? call->getCalledFunction() : nullptr;
  if (!callee || call->isMustTailCall())
    return NoOperation;
  const Intrinsic::ID intrinsics[] = {Intrinsic::memcpy, Intrinsic::memmove, Intrinsic::memset};
  for (Operation operation : {Copy, Move, Set}) {
    GlobalValue *named = callee->getParent()->getNamedValue(OPERATION_NAMES[operation]);
    bool is_intrinsic = callee->getIntrinsicID() == intrinsics[operation];
    if (!is_intrinsic && callee != named)
      continue;
    FunctionType *type = type_in_c_library(operation, call->getContext());
    bool is_the_librarys = !named || (named->isDeclaration() && named->getValueType() == type);
    // Other address spaces are reached through segment registers.
    bool is_plain = !call->isVolatile() && call->getArgOperand(0)->getType() == type->getParamType(0) &&
                    (operation == Set || call->getArgOperand(1)->getType() == type->getParamType(1));
    return is_the_librarys && is_plain ? operation : NoOperation;
  }
  return NoOperation;
}

void concord_redirect_memory_operation(CallInst *call, Function *callee) {
  IRBuilder<> builder(call);
  SmallVector<Value *> arguments;
  for (auto [argument, parameter] : zip(call->args(), callee->args()))
    arguments.push_back(builder.CreateZExtOrBitCast(argument, parameter.getType()));
  CallInst *replacement = builder.CreateCall(callee, arguments);
  replacement->setTailCallKind(call->getTailCallKind());
  // The pass's own tags must survive. LLVM's describe the old callee.
  replacement->copyMetadata(*call);
  for (unsigned kind : {LLVMContext::MD_tbaa, LLVMContext::MD_tbaa_struct, LLVMContext::MD_prof,
                        LLVMContext::MD_DIAssignID})
    replacement->setMetadata(kind, nullptr);
  if (!call->getType()->isVoidTy())
    call->replaceAllUsesWith(replacement);
  call->eraseFromParent();
}

// if (size <= piece) return operation(to, from, size);
// for (left = size; left; left -= length) { length = min(left, piece); operation(to + at, from + at, length); probe(); }
Function *concord_add_piecewise(Module *module, Operation operation, uint64_t piece_bytes, Function *probe) {
  LLVMContext &context = module->getContext();
  std::string name = std::string("concord.v1.") + OPERATION_NAMES[operation];
  if (Function *existing = module->getFunction(name))
    return existing;
  FunctionType *type = type_in_c_library(operation, context);
  auto *library = cast<Function>(module->getOrInsertFunction(OPERATION_NAMES[operation], type).getCallee());
  library->addFnAttr(Attribute::NonLazyBind);
  Function *function = add_shared_function(module, type, name);
  Value *to = function->getArg(0), *from = function->getArg(1), *size = function->getArg(2);
  auto add_block = [&] { return BasicBlock::Create(context, "", function); };
  BasicBlock *entry = add_block(), *small = add_block(), *large = add_block(), *loop = add_block(), *end = add_block();

  IRBuilder<> builder(entry);
  Value *piece = builder.getInt64(piece_bytes);
  builder.CreateCondBr(builder.CreateICmpUGT(size, piece), large, small,
                       MDBuilder(context).createUnlikelyBranchWeights());
  builder.SetInsertPoint(small);
  CallInst *whole = builder.CreateCall(library, {to, from, size});
  whole->setTailCall();
  builder.CreateRet(whole);

  // A move that would overwrite its own source before reading it starts from the end.
  builder.SetInsertPoint(large);
  auto address = [&](Value *pointer) { return builder.CreatePtrToInt(pointer, size->getType()); };
  Value *is_backward = operation == Move ? builder.CreateICmpULT(builder.CreateSub(address(to), address(from)), size)
                                         : builder.getFalse();
  builder.CreateBr(loop);

  builder.SetInsertPoint(loop);
  PHINode *left = builder.CreatePHI(size->getType(), 2);
  Value *length = builder.CreateBinaryIntrinsic(Intrinsic::umin, left, piece);
  Value *rest = builder.CreateSub(left, length);
  Value *at = builder.CreateSelect(is_backward, rest, builder.CreateSub(size, left));
  builder.CreateCall(library,
                     {builder.CreatePtrAdd(to, at), operation == Set ? from : builder.CreatePtrAdd(from, at), length});
  builder.CreateCall(probe)->setCallingConv(probe->getCallingConv());
  builder.CreateCondBr(builder.CreateIsNull(rest), end, loop);
  left->addIncoming(size, large);
  left->addIncoming(rest, loop);

  builder.SetInsertPoint(end);
  builder.CreateRet(to);
  return function;
}

Function *concord_add_preserving_function(Module *module, const char *name, size_t size) {
  LLVMContext &context = module->getContext();
  Function *function =
      add_shared_function(module, FunctionType::get(Type::getVoidTy(context), false), StringRef(name, size));
  function->setCallingConv(CallingConv::PreserveMost);
  function->addFnAttr(Attribute::OptimizeForSize);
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
