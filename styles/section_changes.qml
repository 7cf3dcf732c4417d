<!DOCTYPE qgis>
<!-- From `roadseg compare`. -->
<qgis version="3.22.0" styleCategories="LayerConfiguration|Symbology|Labeling|Fields|Forms" readOnly="1" labelsEnabled="1">
  <renderer-v2 type="RuleRenderer">
    <rules key="root">
      <rule key="r0" symbol="0" label="PCI fell 15 or more" filter="pci_change &lt;= -15"/>
      <rule key="r1" symbol="1" label="Fell 5 or more" filter="pci_change &lt;= -5 AND pci_change &gt; -15"/>
      <rule key="r2" symbol="2" label="Little change" filter="abs(pci_change) &lt; 5"/>
      <rule key="r3" symbol="3" label="Rose 5 or more" filter="pci_change &gt;= 5"/>
      <rule key="r4" symbol="4" label="Too little in common" filter="pci_change IS NULL"/>
    </rules>
    <symbols>
      <symbol name="0" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="255,255,255,255"/>
          <Option name="line_width" type="QString" value="2.2"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="160,22,34,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="1" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="255,255,255,255"/>
          <Option name="line_width" type="QString" value="2.2"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="242,154,63,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="2" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="255,255,255,255"/>
          <Option name="line_width" type="QString" value="2.2"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="195,202,210,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="3" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="255,255,255,255"/>
          <Option name="line_width" type="QString" value="2.2"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="33,102,172,255"/>
          <Option name="line_width" type="QString" value="1.6"/>
          <Option name="capstyle" type="QString" value="flat"/>
        </Option></layer>
      </symbol>
      <symbol name="4" type="line">
        <layer class="SimpleLine"><Option type="Map">
          <Option name="line_color" type="QString" value="139,145,153,255"/>
          <Option name="line_width" type="QString" value="1.2"/>
          <Option name="capstyle" type="QString" value="flat"/>
          <Option name="line_style" type="QString" value="dot"/>
        </Option></layer>
      </symbol>
    </symbols>
  </renderer-v2>
  <labeling type="simple">
    <settings>
      <text-style isExpression="1" fontSize="9" fontWeight="63" textColor="27,36,48,255"
                  fieldName="pci_before || ' → ' || pci_after">
        <text-buffer bufferDraw="1" bufferSize="0.9" bufferColor="255,255,255,255"/>
      </text-style>
      <placement placement="2" placementFlags="2" dist="2.5" distUnits="MM"/>
      <rendering scaleVisibility="1" scaleMin="0" scaleMax="6000"/>
    </settings>
  </labeling>
  <previewExpression>section_id</previewExpression>
</qgis>
