//! The `Dispatch` impl, which routes each event to its handler.
//!
//! Each handler is named exactly once, in a small *adapter* method that carries the span of the
//! user's token. So a wrong name or signature gives one error, in the right place.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Generics, Ident};

use crate::model::{Field, Kind, Message, Shape, Stage};

/// The pieces of the impl, gathered field by field.
#[derive(Default)]
struct Pieces {
    adapters: Vec<TokenStream>,
    /// The call that each makes, so that a handler which serves twice is still named once.
    adapted: Vec<String>,
    fields: Vec<TokenStream>,
    hooks: Vec<TokenStream>,
    parts: Vec<TokenStream>,
    gates: Vec<TokenStream>,
    plain_arms: Vec<TokenStream>,
    call_arms: Vec<TokenStream>,
    on_any_signal: Option<TokenStream>,
    signal_checks: Vec<TokenStream>,
    signal_types: Vec<TokenStream>,
    /// The adapter of the last input's items.
    on_item: Option<TokenStream>,
    message_kinds: Vec<TokenStream>,
    plain_answers: Vec<TokenStream>,
    async_answers: Vec<TokenStream>,
}

pub fn dispatch(stage: &Stage<'_>, generics: &Generics, sound: bool) -> TokenStream {
    let mut pieces = Pieces::default();
    if sound {
        for (index, field) in stage.fields.iter().enumerate() {
            field.shape.inspect(|shape| pieces.field(index, field, *shape));
        }
        stage.hooks.iter().for_each(|(key, handler)| pieces.hook(key, handler));
        pieces.hooks.extend((!stage.saved.is_empty()).then(|| quote!(__teejoin::Hook::Fields)));
        pieces.call_arms.extend(super::state::arms(stage));
        stage.signals.iter().for_each(|(signal, handler)| pieces.signal(signal, handler));
        stage.messages.iter().for_each(|message| pieces.message(message));
    }
    let Pieces { adapters, fields, hooks, parts, gates, plain_arms, call_arms, .. } = &pieces;
    let Pieces { on_any_signal, signal_checks, signal_types, message_kinds, .. } = &pieces;
    let (answers, keyable) = (pieces.answers(), pieces.keyable(stage, generics));
    let ident = &stage.input.ident;
    let (impl_generics, type_generics, bounds) = generics.split_for_impl();
    // A message that is named twice has been reported.
    let mut named = std::collections::BTreeSet::new();
    let messages =
        stage.messages.iter().filter(|Message { ty, .. }| named.insert(quote!(#ty).to_string()));
    let handles = messages.map(|Message { ty: message, reply, .. }| {
        quote! {
            #[automatically_derived]
            impl #impl_generics ::teejoin::Handles<#message> for #ident #type_generics #bounds {
                type Reply = #reply;
            }
        }
    });
    quote! {
        use ::teejoin::__private as __teejoin;

        #(#handles)*
        #keyable

        #[doc(hidden)]
        #[allow(dead_code, clippy::all, clippy::pedantic)]
        impl #impl_generics #ident #type_generics #bounds {
            #(#adapters)*

            #[inline]
            fn __teejoin_layout() -> __teejoin::Layout {
                __teejoin::Layout {
                    fields: ::std::vec![#(#fields),*],
                    hooks: &[#(#hooks),*],
                    signals: ::std::vec![#(#signal_types),*],
                    messages: ::std::vec![#(#message_kinds),*],
                }
            }

            #[inline(always)]
            fn __teejoin_is_open(&self, __plain: bool) -> bool {
                true #(&& #gates)*
            }
        }

        #[automatically_derived]
        #[__teejoin::async_trait]
        impl #impl_generics __teejoin::Dispatch for #ident #type_generics #bounds {
            fn layout(&self) -> __teejoin::Layout {
                Self::__teejoin_layout()
            }

            #answers

            fn part(&mut self, __slot: __teejoin::Slot) -> __teejoin::Part<'_> {
                match __slot.field {
                    #(#parts)*
                    _ => __teejoin::Part::Missing,
                }
            }

            fn run_plain(&mut self, __slice: &mut __teejoin::Slice<'_>) -> ::teejoin::StageResult {
                let __teejoin::Slot { field: __field, member: __member } = __slice.slot;
                match __field {
                    #(#plain_arms)*
                    _ => ::core::result::Result::Ok(()),
                }
            }

            async fn run(&mut self, __call: __teejoin::Call<'_, '_>) -> ::teejoin::StageResult {
                match __call {
                    #(#call_arms)*
                    __teejoin::Call::Signal { signal: __signal, periodic: __periodic } => {
                        #on_any_signal
                        #(#signal_checks)*
                    }
                    _ => {}
                }
                ::core::result::Result::Ok(())
            }
        }
    }
}

impl Pieces {
    /// Writes an adapter that takes `params` and passes `args` to `handler`. Returns its path.
    fn adapt(&mut self, handler: &Ident, params: TokenStream, args: &[&str]) -> TokenStream {
        let args = args.iter().map(|arg| Ident::new(arg, handler.span()));
        self.adapt_with(handler, params, quote!(#(#args),*), quote!(()))
    }

    fn adapt_with(
        &mut self,
        handler: &Ident,
        params: TokenStream,
        args: TokenStream,
        reply: TokenStream,
    ) -> TokenStream {
        let call = quote!(#handler(#params) #args #reply).to_string();
        let known = self.adapted.iter().position(|known| *known == call);
        let name = format_ident!("__teejoin_handler_{}", known.unwrap_or(self.adapters.len()));
        if known.is_some() {
            return quote!(Self::#name);
        }
        self.adapted.push(call);
        let span = handler.span();

        // Hygiene ties a name to its span, so the parameters take the handler's too.
        let params = params.into_iter().map(|mut token| {
            if matches!(&token, proc_macro2::TokenTree::Ident(name) if name.to_string().starts_with("__")) {
                token.set_span(span);
            }
            token
        });
        self.adapters.push(quote_spanned! {span=>
            #[inline(always)]
            fn #name<'teejoin>(
                __stage: &'teejoin mut Self,
                #(#params)*
            ) -> impl ::teejoin::__private::Handling<#reply> + 'teejoin {
                ::teejoin::__private::handling(Self::#handler(__stage, #args))
            }
        });
        quote!(Self::#name)
    }

    fn field(&mut self, index: usize, field: &Field<'_>, shape: Shape<'_>) {
        let name = field.name;
        let gate = quote!(__teejoin::Gate::is_open(&self.#name, __plain));
        let role = match (shape.kind, &field.handler) {
            (kind, Some(handler)) if kind.supplies_items() => {
                let adapter = self.items(index, field, shape, handler);
                let plain = quote!(__teejoin::is_plain(#adapter));
                let [priority, untimed, inner] =
                    ["priority", "untimed", "inner"].map(|key| field.option(key).is_some());
                if kind == Kind::Feed {
                    self.gates.push(gate);
                    quote!(Feed { plain: #plain, inner: #inner })
                } else {
                    self.on_item = Some(adapter);
                    quote!(Pushed { plain: #plain, priority: #priority, untimed: #untimed })
                }
            }
            (Kind::Tasks, Some(handler)) => {
                let item = shape.item;
                let adapter = self.adapt(handler, quote!(__item: #item), &["__item"]);
                self.call_arms.push(quote! {
                    __teejoin::Call::Task(#index) => {
                        if let ::core::option::Option::Some(__item) = self.#name.__take() {
                            #adapter(self, __item).await?;
                        }
                    }
                });
                self.gates.push(gate);
                quote!(Tasks)
            }
            (Kind::Timer, Some(handler)) => {
                let adapter = self.adapt(handler, quote!(), &[]);
                self.call_arms
                    .push(quote!(__teejoin::Call::Timer(#index) => #adapter(self).await?,));
                quote!(Timer)
            }
            (Kind::Output, _) => {
                let [optional, any, essential] =
                    ["optional", "any", "essential"].map(|key| field.option(key).is_some());
                self.gates.push(if any { quote!(self.#name.__any_is_open()) } else { gate });
                quote!(Output { optional: #optional, any: #any, essential: #essential })
            }
            (Kind::Context, _) => {
                self.gates.push(gate);
                quote!(Context)
            }
            (Kind::Variable, other_name) => {
                let variable = other_name.as_ref().unwrap_or(name).unraw().to_string();
                quote!(Bound { name: #variable })
            }
            _ => quote!(Pulled),
        };
        let label = name.unraw().to_string();
        self.fields
            .push(quote!(__teejoin::FieldInfo { name: #label, role: __teejoin::Role::#role }));
        self.parts.push(quote!(#index => __teejoin::Field::part(&mut self.#name, __slot.member),));
    }

    /// Routes the items and the end of an input or a feed. Returns the item adapter.
    fn items(
        &mut self,
        index: usize,
        field: &Field<'_>,
        shape: Shape<'_>,
        handler: &Ident,
    ) -> TokenStream {
        let (name, item) = (field.name, shape.item);
        let member: &[&str] = if shape.grouped { &["__member"] } else { &[] };
        let args = [member, &["__item"]].concat();
        let adapter = self.adapt(handler, quote!(__member: usize, __item: #item), &args);
        // A stage may take a whole chunk at once, and leave the odd items to the handler.
        if let Some((_, Some(whole))) = field.option("on_chunk") {
            self.plain_arms.push(quote! {
                #index if Self::#whole(self, __slice).is_some() => ::core::result::Result::Ok(()),
            });
        }
        self.plain_arms.push(quote! {
            #index if __teejoin::is_plain(#adapter) => __slice.run_plain(
                self,
                |__stage| &mut __stage.#name,
                |__stage| __stage.__teejoin_is_open(true),
                move |__stage, __item| __teejoin::Handling::now(#adapter(__stage, __member, __item)),
            ),
        });
        self.call_arms.push(quote! {
            __teejoin::Call::Items(__slice)
                if !__teejoin::is_plain(#adapter) && __slice.slot.field == #index =>
            {
                while self.__teejoin_is_open(false) {
                    let ::core::option::Option::Some(__item) = __slice.next(&mut self.#name) else {
                        break;
                    };
                    #adapter(self, __slice.slot.member, __item).await?;
                }
            }
        });
        if let Some((_, Some(on_end))) = field.option("on_end") {
            let on_end = self.adapt(on_end, quote!(__member: usize), member);
            self.call_arms.push(quote! {
                __teejoin::Call::End(__teejoin::Slot { field: #index, member: __member }) => {
                    #on_end(self, __member).await?
                }
            });
        }
        adapter
    }

    fn message(&mut self, Message { ty, reply, handler, replies_later }: &Message) {
        let (kind, span) = (quote!(::<#ty, #reply>), handler.span());
        let params = quote!(__responder: ::teejoin::Responder<#reply>, __message: #ty);
        let (adapter, first, answer) = if *replies_later {
            let args = quote_spanned!(span=> __message, __responder);
            let adapter = self.adapt_with(handler, params, args, quote!(()));
            (adapter, quote!(__letter.responder #kind()), quote!(__teejoin::Answered::With))
        } else {
            let (params, args) = (quote!(_: (), __message: #ty), quote_spanned!(span=> __message));
            let adapter = self.adapt_with(handler, params, args, quote!(#reply));
            (adapter, quote!(()), quote!(__letter.answer #kind))
        };
        self.message_kinds.push(quote!(__teejoin::Letter::kind #kind()));
        self.plain_answers.push(quote! {
            if __teejoin::is_plain(#adapter) {
                if let ::core::option::Option::Some(__message) = __letter.open #kind() {
                    let __result = __teejoin::Handling::now(#adapter(self, #first, __message));
                    return ::core::option::Option::Some(#answer(__result));
                }
            }
        });
        self.async_answers.push(quote! {
            if !__teejoin::is_plain(#adapter) {
                if let ::core::option::Option::Some(__message) = __letter.open #kind() {
                    return ::std::boxed::Box::pin(async move {
                        let __result = #adapter(self, #first, __message).await;
                        #answer(__result)
                    });
                }
            }
        });
    }

    fn answers(&self) -> Option<TokenStream> {
        let Self { plain_answers, async_answers, .. } = self;
        (!plain_answers.is_empty()).then(|| quote! {
            fn answer_plain(&mut self, __letter: &mut __teejoin::Letter) -> ::core::option::Option<__teejoin::Answered> {
                #(#plain_answers)*
                ::core::option::Option::None
            }

            fn answer<'teejoin>(
                &'teejoin mut self,
                __letter: &'teejoin mut __teejoin::Letter,
            ) -> __teejoin::BoxFuture<'teejoin, __teejoin::Answered> {
                #(#async_answers)*
                ::std::boxed::Box::pin(::core::future::ready(__teejoin::Answered::Unknown))
            }
        })
    }

    fn keyable(&self, stage: &Stage<'_>, generics: &Generics) -> Option<TokenStream> {
        let ((input, output), adapter) = (super::ports::keyable(stage)?, self.on_item.as_ref()?);
        let taken = input.shape?.item?;
        let (port, sent) =
            match output.map(|field| (field.name, field.shape.and_then(|it| it.item))) {
                Some((name, sent)) => (quote!(Some(&mut self.#name)), quote!(#sent)),
                None => (quote!(None), quote!(::core::convert::Infallible)),
            };
        let ident = &stage.input.ident;
        let (impl_generics, type_generics, bounds) = generics.split_for_impl();

        Some(quote! {
            #[automatically_derived]
            impl #impl_generics ::teejoin::Keyable<#taken, #sent> for #ident #type_generics #bounds {
                #[inline]
                fn __layout() -> __teejoin::Layout {
                    Self::__teejoin_layout()
                }

                #[inline]
                fn __output(&mut self) -> ::core::option::Option<&mut ::teejoin::Output<#sent>> {
                    ::core::option::Option::#port
                }

                #[inline]
                fn __handle(&mut self, __item: #taken) -> impl __teejoin::Handling {
                    #adapter(self, 0, __item)
                }
            }
        })
    }

    fn hook(&mut self, key: &Ident, handler: &Ident) {
        let with_argument = match key.to_string().as_str() {
            "checkpoints" => return self.hooks.push(quote!(__teejoin::Hook::Holds)),
            "on_checkpoint" => {
                Some((quote!(Checkpoint), quote!(&'teejoin mut ::teejoin::Checkpoint)))
            }
            "on_commit" => Some((quote!(Commit), quote!(u64))),
            "on_restore" => Some((quote!(Restore), quote!(&'teejoin ::teejoin::SavedState))),
            _ => None,
        };
        if let Some((hook, argument)) = with_argument {
            let adapter = self.adapt(handler, quote!(__argument: #argument), &["__argument"]);
            self.call_arms.push(
                quote!(__teejoin::Call::#hook(__argument) => #adapter(self, __argument).await?,),
            );
            return self.hooks.push(quote!(__teejoin::Hook::#hook));
        }
        let adapter = self.adapt(handler, quote!(), &[]);
        let hook = match key.to_string().as_str() {
            "on_rewind" => quote!(__teejoin::Hook::Rewind),
            "on_reset" => quote!(__teejoin::Hook::Reset),
            "on_validate" => quote!(__teejoin::Hook::Validate),
            "on_open" => quote!(__teejoin::Hook::Open),
            "on_start" => quote!(__teejoin::Hook::Start),
            "on_finish" => quote!(__teejoin::Hook::Finish),
            "on_close" => quote!(__teejoin::Hook::Close),
            _ => {
                return self.on_any_signal =
                    Some(quote!(if !__periodic { #adapter(self).await?; }));
            }
        };
        self.call_arms.push(quote!(__teejoin::Call::Hook(#hook) => #adapter(self).await?,));
        self.hooks.push(hook);
    }

    fn signal(&mut self, signal: &syn::Type, handler: &Ident) {
        let argument = quote_spanned!(handler.span()=> ::teejoin::__private::lend_signal(__signal));
        let adapter =
            self.adapt_with(handler, quote!(__signal: &'teejoin #signal), argument, quote!(()));
        let downcast = quote_spanned!(signal.span()=> ::teejoin::__private::as_signal::<#signal>);
        self.signal_types.push(quote!(::core::any::TypeId::of::<#signal>()));
        self.signal_checks.push(quote! {
            if let ::core::option::Option::Some(__signal) = #downcast(__signal) {
                #adapter(self, __signal).await?;
            }
        });
    }
}
