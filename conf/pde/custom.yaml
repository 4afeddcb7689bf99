# Your own subclass of Equation. Any other pde.KEY=VALUE goes to its constructor.
name: custom
source: null # FILE.py:Class or package.module:Class
