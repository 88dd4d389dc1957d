// Does the C library's memcpy, memmove and memset in pieces. This is part of bridge.cpp.

namespace {

enum Kind { Copy, Move, Set };

struct Operation {
  Kind kind;
  // Whether it is the form for _FORTIFY_SOURCE, whose last argument is the room at the destination.
  bool is_checked;

  std::string name() const {
    std::string plain = kind == Copy ? "memcpy" : kind == Move ? "memmove" : "memset";
    return is_checked ? "__" + plain + "_chk" : plain;
  }

  FunctionType *type(LLVMContext &context) const {
    Type *pointer = PointerType::getUnqual(context), *size = Type::getInt64Ty(context);
    Type *parameters[] = {pointer, kind == Set ? Type::getInt32Ty(context) : pointer, size, size};
    return FunctionType::get(pointer, ArrayRef(parameters).take_front(is_checked ? 4 : 3), false);
  }

  // False if the module has something else of that name.
  bool is_the_librarys(Module *module) const {
    GlobalValue *named = module->getNamedValue(name());
    return !named ||
           (isa<Function>(named) && named->isDeclaration() && named->getValueType() == type(module->getContext()));
  }
};

std::optional<Operation> operation_of(Function *callee) {
  switch (callee->getIntrinsicID()) {
  case Intrinsic::memcpy:
    return Operation{Copy, false};
  case Intrinsic::memmove:
    return Operation{Move, false};
  case Intrinsic::memset:
    return Operation{Set, false};
  }
  if (callee->getName().ltrim('_').starts_with("mem"))
    for (Kind kind : {Copy, Move, Set})
      for (Operation operation : {Operation{kind, false}, Operation{kind, true}})
        if (callee->getName() == operation.name())
          return operation;
  return std::nullopt;
}

Function *declare(Module *module, Operation operation) {
  FunctionCallee callee = module->getOrInsertFunction(operation.name(), operation.type(module->getContext()));
  auto *function = cast<Function>(callee.getCallee());
  // The shared function takes the place of the linker's stub.
  function->addFnAttr(Attribute::NonLazyBind);
  return function;
}

// if (size <= piece) return operation(to, from, size);
// for (left = size; left; left -= length) { length = min(left, piece); operation(to + at, from + at, length); probe(); }
Function *piecewise(Module *module, Operation operation, uint64_t piece_bytes, Function *probe) {
  LLVMContext &context = module->getContext();
  std::string name = "concord.v1." + operation.name();
  if (Function *existing = module->getFunction(name))
    return existing;
  Function *function = add_shared_function(module, operation.type(context), name);
  // With this, `return memcpy(...)` stays a tail call.
  function->addParamAttr(0, Attribute::Returned);
  Value *to = function->getArg(0), *from = function->getArg(1), *size = function->getArg(2);
  auto add_block = [&] { return BasicBlock::Create(context, "", function); };
  BasicBlock *entry = add_block(), *small = add_block(), *large = add_block(), *loop = add_block(), *end = add_block();

  IRBuilder<> builder(entry);
  Value *piece = builder.getInt64(piece_bytes);
  Value *is_large = builder.CreateICmpUGT(size, piece);
  // The library is left to report an overflow.
  if (operation.is_checked)
    is_large = builder.CreateAnd(is_large, builder.CreateICmpULE(size, function->getArg(3)));
  builder.CreateCondBr(is_large, large, small, MDBuilder(context).createUnlikelyBranchWeights());
  builder.SetInsertPoint(small);
  CallInst *whole = builder.CreateCall(declare(module, operation), SmallVector<Value *>(make_pointer_range(function->args())));
  whole->setTailCall();
  builder.CreateRet(whole);

  // A move that would overwrite its own source before reading it starts from the end.
  builder.SetInsertPoint(large);
  auto address = [&](Value *pointer) { return builder.CreatePtrToInt(pointer, size->getType()); };
  Value *is_backward = builder.getFalse();
  if (operation.kind == Move)
    is_backward = builder.CreateICmpULT(builder.CreateSub(address(to), address(from)), size);
  builder.CreateBr(loop);

  builder.SetInsertPoint(loop);
  PHINode *left = builder.CreatePHI(size->getType(), 2);
  Value *length = builder.CreateBinaryIntrinsic(Intrinsic::umin, left, piece);
  Value *rest = builder.CreateSub(left, length);
  Value *at = builder.CreateSelect(is_backward, rest, builder.CreateSub(size, left));
  builder.CreateCall(declare(module, {operation.kind, false}),
                     {builder.CreatePtrAdd(to, at), operation.kind == Set ? from : builder.CreatePtrAdd(from, at), length});
  builder.CreateCall(probe)->setCallingConv(probe->getCallingConv());
  builder.CreateCondBr(builder.CreateIsNull(rest), end, loop);
  left->addIncoming(size, large);
  left->addIncoming(rest, loop);

  builder.SetInsertPoint(end);
  builder.CreateRet(to);
  return function;
}

} // namespace

extern "C" bool concord_is_library_copy(Instruction *instruction) {
  auto *call = dyn_cast<CallInst>(instruction);
  Function *callee = call ? call->getCalledFunction() : nullptr;
  std::optional<Operation> operation = callee ? operation_of(callee) : std::nullopt;
  // AddressSanitizer must see a copy whole to find that its two ranges overlap.
  if (!operation || call->isMustTailCall() || call->isVolatile() ||
      call->getFunction()->hasFnAttribute(Attribute::SanitizeAddress))
    return false;
  auto is_in_a_segment = [](Value *argument) {
    return argument->getType()->isPointerTy() && argument->getType()->getPointerAddressSpace();
  };
  Module *module = call->getModule();
  return operation->is_the_librarys(module) && Operation{operation->kind, false}.is_the_librarys(module) &&
         none_of(call->args(), is_in_a_segment);
}

extern "C" Function *concord_copy_in_pieces(CallInst *call, uint64_t piece_bytes, Function *probe) {
  Function *callee = piecewise(call->getModule(), *operation_of(call->getCalledFunction()), piece_bytes, probe);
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
  return callee;
}
