import { type ReactNode, useEffect, useRef } from "react";
import { dialog } from "../store";

export const close = () => dialog.set(null);

export function Modal({ title, className, children }: { title: string; className: string; children: ReactNode }) {
  const element = useRef<HTMLDialogElement>(null);
  useEffect(() => element.current?.showModal(), []);
  return (
    <dialog ref={element} className={`sheet ${className}`} aria-label={title} onClose={close}>
      {children}
    </dialog>
  );
}
